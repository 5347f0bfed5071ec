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
	needs stage
	run   func(f *Firmware, in, out ifc.Struct) error
}

// commands has each command that is modelled.
var commands = map[uint16]command{
	ifc.CmdOpEnableHca:    {poweredOn, (*Firmware).enable},
	ifc.CmdOpDisableHca:   {enabled, (*Firmware).disable},
	ifc.CmdOpQueryIssi:    {enabled, (*Firmware).queryISSI},
	ifc.CmdOpSetIssi:      {enabled, (*Firmware).setISSI},
	ifc.CmdOpQueryPages:   {enabled, (*Firmware).queryPages},
	ifc.CmdOpManagePages:  {enabled, (*Firmware).managePages},
	ifc.CmdOpQueryHcaCap:  {enabled, (*Firmware).queryCapabilities},
	ifc.CmdOpSetHcaCap:    {enabled, (*Firmware).setCapabilities},
	ifc.CmdOpQueryAdapter: {enabled, (*Firmware).queryAdapter},
	ifc.CmdOpInitHca:      {enabled, (*Firmware).initialize},
	ifc.CmdOpTeardownHca:  {enabled, (*Firmware).teardown},
	ifc.CmdOpNop:          {enabled, (*Firmware).nop},
	ifc.CmdOpAccessReg:    {enabled, (*Firmware).accessRegister},

	ifc.CmdOpMadIfc:               {initialized, (*Firmware).processMAD},
	ifc.CmdOpQueryNicVportContext: {initialized, (*Firmware).queryNICContext},
	ifc.CmdOpQueryHcaVportContext: {initialized, (*Firmware).queryPort},
	ifc.CmdOpQueryLag:             {initialized, (*Firmware).queryLAG},
	ifc.CmdOpAllocQCounter:        {initialized, (*Firmware).allocCounters},
	ifc.CmdOpDeallocQCounter:      {initialized, (*Firmware).deallocCounters},
	ifc.CmdOpQueryQCounter:        {initialized, (*Firmware).queryCounters},

	ifc.CmdOpCreateUctx:  {initialized, (*Firmware).createUser},
	ifc.CmdOpDestroyUctx: {initialized, (*Firmware).destroyUser},
	ifc.CmdOpCreateUmem:  {initialized, (*Firmware).createUMEM},
	ifc.CmdOpDestroyUmem: {initialized, (*Firmware).destroyUMEM},

	ifc.CmdOpAllocUar:    {initialized, (*Firmware).allocUAR},
	ifc.CmdOpDeallocUar:  {initialized, (*Firmware).deallocUAR},
	ifc.CmdOpAllocPd:     {initialized, (*Firmware).allocPD},
	ifc.CmdOpDeallocPd:   {initialized, (*Firmware).deallocPD},
	ifc.CmdOpAllocXrcd:   {initialized, (*Firmware).allocXRCD},
	ifc.CmdOpDeallocXrcd: {initialized, (*Firmware).deallocXRCD},
	ifc.CmdOpCreateMkey:  {initialized, (*Firmware).createKey},
	ifc.CmdOpDestroyMkey: {initialized, (*Firmware).destroyKey},
	ifc.CmdOpCreateEq:    {initialized, (*Firmware).createEQ},
	ifc.CmdOpDestroyEq:   {initialized, (*Firmware).destroyEQ},
	ifc.CmdOpCreateCq:    {initialized, (*Firmware).createCQ},
	ifc.CmdOpModifyCq:    {initialized, (*Firmware).resizeCQ},
	ifc.CmdOpDestroyCq:   {initialized, (*Firmware).destroyCQ},

	ifc.CmdOpCreateRmp:     {initialized, (*Firmware).createRMP},
	ifc.CmdOpModifyRmp:     {initialized, (*Firmware).modifyRMP},
	ifc.CmdOpQueryRmp:      {initialized, (*Firmware).queryRMP},
	ifc.CmdOpDestroyRmp:    {initialized, (*Firmware).destroyRMP},
	ifc.CmdOpCreateXrcSrq:  {initialized, (*Firmware).createXRCSRQ},
	ifc.CmdOpArmXrcSrq:     {initialized, (*Firmware).armXRCSRQ},
	ifc.CmdOpQueryXrcSrq:   {initialized, (*Firmware).queryXRCSRQ},
	ifc.CmdOpDestroyXrcSrq: {initialized, (*Firmware).destroyXRCSRQ},

	ifc.CmdOpCreateQp:      {initialized, (*Firmware).createQP},
	ifc.CmdOpQueryQp:       {initialized, (*Firmware).queryQP},
	ifc.CmdOpDestroyQp:     {initialized, (*Firmware).destroyQP},
	ifc.CmdOpAttachToMcg:   {initialized, (*Firmware).attach},
	ifc.CmdOpDetachFromMcg: {initialized, (*Firmware).detach},

	ifc.CmdOpRst2initQp:  transition(transport.Reset, transport.Init),
	ifc.CmdOpInit2initQp: transition(transport.Init, transport.Init),
	ifc.CmdOpInit2rtrQp:  transition(transport.Init, transport.RTR),
	ifc.CmdOpRtr2rtsQp:   transition(transport.RTR, transport.RTS),
	ifc.CmdOpRts2rtsQp:   transition(transport.RTS, transport.RTS),
	ifc.CmdOpSqerr2rtsQp: transition(transport.SQE, transport.RTS),
	ifc.CmdOp2errQp:      transition(anyState, transport.Error),
	ifc.CmdOp2rstQp:      transition(anyState, transport.Reset),
}
