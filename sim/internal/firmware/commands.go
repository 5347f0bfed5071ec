package firmware

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

// stage is how far the driver has brought the adapter up.
type stage uint8

const (
	poweredOn stage = iota
	enabled
	initialized
)

type command struct {
	needs   stage
	run     func(f *Firmware, in, out ifc.Struct) error
	in, out []ifc.Field // for a trace
}

// commands has each command that is modelled.
var commands = map[uint16]command{
	ifc.CmdOpEnableHca:    {poweredOn, (*Firmware).enable, nil, nil},
	ifc.CmdOpDisableHca:   {enabled, (*Firmware).disable, nil, nil},
	ifc.CmdOpQueryIssi:    {enabled, (*Firmware).queryISSI, nil, ifc.QueryIssiOut.Layout},
	ifc.CmdOpSetIssi:      {enabled, (*Firmware).setISSI, ifc.SetIssiIn.Layout, nil},
	ifc.CmdOpQueryPages:   {enabled, (*Firmware).queryPages, ifc.QueryPagesIn.Layout, ifc.QueryPagesOut.Layout},
	ifc.CmdOpManagePages:  {enabled, (*Firmware).managePages, ifc.ManagePagesIn.Layout, ifc.ManagePagesOut.Layout},
	ifc.CmdOpQueryHcaCap:  {enabled, (*Firmware).queryCapabilities, ifc.QueryHcaCapIn.Layout, nil},
	ifc.CmdOpSetHcaCap:    {enabled, (*Firmware).setCapabilities, ifc.SetHcaCapIn.Layout, nil},
	ifc.CmdOpQueryAdapter: {enabled, (*Firmware).queryAdapter, nil, ifc.QueryAdapterOut.Layout},
	ifc.CmdOpInitHca:      {enabled, (*Firmware).initialize, nil, nil},
	ifc.CmdOpTeardownHca:  {enabled, (*Firmware).teardown, nil, nil},
	ifc.CmdOpNop:          {enabled, (*Firmware).nop, nil, nil},
	ifc.CmdOpAccessReg:    {enabled, (*Firmware).accessRegister, ifc.AccessRegisterIn.Layout, nil},

	ifc.CmdOpMadIfc:               {initialized, (*Firmware).processMAD, ifc.MadIfcIn.Layout, nil},
	ifc.CmdOpQueryNicVportContext: {initialized, (*Firmware).queryNICContext, nil, ifc.QueryNicVportContextOut.Layout},
	ifc.CmdOpAllocQCounter:        {initialized, (*Firmware).allocCounters, nil, ifc.AllocQCounterOut.Layout},
	ifc.CmdOpDeallocQCounter:      {initialized, (*Firmware).deallocCounters, ifc.DeallocQCounterIn.Layout, nil},
	ifc.CmdOpQueryQCounter:        {initialized, (*Firmware).queryCounters, ifc.QueryQCounterIn.Layout, ifc.QueryQCounterOut.Layout},

	ifc.CmdOpAllocUar:    {initialized, (*Firmware).allocUAR, nil, ifc.AllocUarOut.Layout},
	ifc.CmdOpDeallocUar:  {initialized, (*Firmware).deallocUAR, ifc.DeallocUarIn.Layout, nil},
	ifc.CmdOpAllocPd:     {initialized, (*Firmware).allocPD, nil, ifc.AllocPdOut.Layout},
	ifc.CmdOpDeallocPd:   {initialized, (*Firmware).deallocPD, ifc.DeallocPdIn.Layout, nil},
	ifc.CmdOpAllocXrcd:   {initialized, (*Firmware).allocXRCD, nil, ifc.AllocXrcdOut.Layout},
	ifc.CmdOpDeallocXrcd: {initialized, (*Firmware).deallocXRCD, ifc.DeallocXrcdIn.Layout, nil},
	ifc.CmdOpCreateMkey:  {initialized, (*Firmware).createKey, ifc.CreateMkeyIn.Layout, ifc.CreateMkeyOut.Layout},
	ifc.CmdOpDestroyMkey: {initialized, (*Firmware).destroyKey, ifc.DestroyMkeyIn.Layout, nil},
	ifc.CmdOpCreateEq:    {initialized, (*Firmware).createEQ, ifc.CreateEqIn.Layout, ifc.CreateEqOut.Layout},
	ifc.CmdOpDestroyEq:   {initialized, (*Firmware).destroyEQ, ifc.DestroyEqIn.Layout, nil},
	ifc.CmdOpCreateCq:    {initialized, (*Firmware).createCQ, ifc.CreateCqIn.Layout, ifc.CreateCqOut.Layout},
	ifc.CmdOpModifyCq:    {initialized, (*Firmware).resizeCQ, ifc.ModifyCqIn.Layout, nil},
	ifc.CmdOpDestroyCq:   {initialized, (*Firmware).destroyCQ, ifc.DestroyCqIn.Layout, nil},

	ifc.CmdOpCreateRmp:     {initialized, (*Firmware).createRMP, ifc.CreateRmpIn.Layout, ifc.CreateRmpOut.Layout},
	ifc.CmdOpModifyRmp:     {initialized, (*Firmware).modifyRMP, ifc.ModifyRmpIn.Layout, nil},
	ifc.CmdOpQueryRmp:      {initialized, (*Firmware).queryRMP, ifc.QueryRmpIn.Layout, ifc.QueryRmpOut.Layout},
	ifc.CmdOpDestroyRmp:    {initialized, (*Firmware).destroyRMP, ifc.DestroyRmpIn.Layout, nil},
	ifc.CmdOpCreateXrcSrq:  {initialized, (*Firmware).createXRCSRQ, ifc.CreateXrcSrqIn.Layout, ifc.CreateXrcSrqOut.Layout},
	ifc.CmdOpArmXrcSrq:     {initialized, (*Firmware).armXRCSRQ, ifc.ArmXrcSrqIn.Layout, nil},
	ifc.CmdOpQueryXrcSrq:   {initialized, (*Firmware).queryXRCSRQ, ifc.QueryXrcSrqIn.Layout, ifc.QueryXrcSrqOut.Layout},
	ifc.CmdOpDestroyXrcSrq: {initialized, (*Firmware).destroyXRCSRQ, ifc.DestroyXrcSrqIn.Layout, nil},

	ifc.CmdOpCreateQp:      {initialized, (*Firmware).createQP, ifc.CreateQpIn.Layout, ifc.CreateQpOut.Layout},
	ifc.CmdOpQueryQp:       {initialized, (*Firmware).queryQP, ifc.QueryQpIn.Layout, ifc.QueryQpOut.Layout},
	ifc.CmdOpDestroyQp:     {initialized, (*Firmware).destroyQP, ifc.DestroyQpIn.Layout, nil},
	ifc.CmdOpAttachToMcg:   {initialized, (*Firmware).attach, ifc.AttachToMcgIn.Layout, nil},
	ifc.CmdOpDetachFromMcg: {initialized, (*Firmware).detach, ifc.DetachFromMcgIn.Layout, nil},

	ifc.CmdOpRst2initQp:  transition(transport.Reset, transport.Init),
	ifc.CmdOpInit2initQp: transition(transport.Init, transport.Init),
	ifc.CmdOpInit2rtrQp:  transition(transport.Init, transport.RTR),
	ifc.CmdOpRtr2rtsQp:   transition(transport.RTR, transport.RTS),
	ifc.CmdOpRts2rtsQp:   transition(transport.RTS, transport.RTS),
	ifc.CmdOpSqerr2rtsQp: transition(transport.SQE, transport.RTS),
	ifc.CmdOp2errQp:      transition(anyState, transport.Error),
	ifc.CmdOp2rstQp:      transition(anyState, transport.Reset),
}
