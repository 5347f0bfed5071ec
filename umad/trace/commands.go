package trace

import "github.com/doorbell-rdma/doorbell/uverbs/abi"

// command is a request and a response that are each one struct.
type command struct {
	name       string
	in, out    func([]byte) string
	responseAt int // where a written request holds the address of its response
}

var commands = map[uint32]command{
	abi.CmdGetContext:        {name: "GET_CONTEXT"},
	abi.CmdQueryDevice:       {name: "QUERY_DEVICE", in: fields[abi.QueryDevice], out: fields[abi.QueryDeviceResp]},
	abi.CmdQueryPort:         {name: "QUERY_PORT", in: fields[abi.QueryPort], out: fields[abi.QueryPortResp]},
	abi.CmdAllocPD:           {name: "ALLOC_PD", in: fields[abi.AllocPD], out: fields[abi.AllocPDResp]},
	abi.CmdDeallocPD:         {name: "DEALLOC_PD", in: fields[abi.DeallocPD]},
	abi.CmdCreateAH:          {name: "CREATE_AH", in: fields[abi.CreateAH], out: fields[abi.CreateAHResp]},
	abi.CmdModifyAH:          {name: "MODIFY_AH"},
	abi.CmdQueryAH:           {name: "QUERY_AH"},
	abi.CmdDestroyAH:         {name: "DESTROY_AH", in: fields[abi.DestroyAH]},
	abi.CmdRegMR:             {name: "REG_MR", in: fields[abi.RegMR], out: fields[abi.RegMRResp]},
	abi.CmdRegSmr:            {name: "REG_SMR"},
	abi.CmdReregMR:           {name: "REREG_MR", in: fields[abi.ReregMR], out: fields[abi.ReregMRResp]},
	abi.CmdQueryMR:           {name: "QUERY_MR"},
	abi.CmdDeregMR:           {name: "DEREG_MR", in: fields[abi.DeregMR]},
	abi.CmdAllocMW:           {name: "ALLOC_MW", in: fields[abi.AllocMW], out: fields[abi.AllocMWResp]},
	abi.CmdBindMW:            {name: "BIND_MW"},
	abi.CmdDeallocMW:         {name: "DEALLOC_MW", in: fields[abi.DeallocMW]},
	abi.CmdCreateCompChannel: {name: "CREATE_COMP_CHANNEL", in: fields[abi.CreateCompChannel], out: fields[abi.CreateCompChannelResp]},
	abi.CmdCreateCQ:          {name: "CREATE_CQ"},
	abi.CmdResizeCQ:          {name: "RESIZE_CQ", in: fields[abi.ResizeCQ], out: fields[abi.ResizeCQResp]},
	abi.CmdDestroyCQ:         {name: "DESTROY_CQ", out: fields[abi.DestroyCQResp]},
	abi.CmdPollCQ:            {name: "POLL_CQ"},
	abi.CmdPeekCQ:            {name: "PEEK_CQ"},
	abi.CmdReqNotifyCQ:       {name: "REQ_NOTIFY_CQ", in: fields[abi.ReqNotifyCQ]},
	abi.CmdCreateQP:          {name: "CREATE_QP"},
	abi.CmdQueryQP:           {name: "QUERY_QP", in: fields[abi.QueryQP], out: fields[abi.QueryQPResp]},
	abi.CmdModifyQP:          {name: "MODIFY_QP", in: fields[abi.ModifyQP]},
	abi.CmdDestroyQP:         {name: "DESTROY_QP", out: fields[abi.DestroyQPResp]},
	abi.CmdPostSend:          {name: "POST_SEND", in: fields[abi.PostSend], out: fields[abi.PostSendResp]},
	abi.CmdPostRecv:          {name: "POST_RECV"},
	abi.CmdAttachMcast:       {name: "ATTACH_MCAST", in: fields[abi.AttachMcast]},
	abi.CmdDetachMcast:       {name: "DETACH_MCAST", in: fields[abi.DetachMcast]},
	abi.CmdCreateSRQ:         {name: "CREATE_SRQ"},
	abi.CmdModifySRQ:         {name: "MODIFY_SRQ", in: fields[abi.ModifySRQ]},
	abi.CmdQuerySRQ:          {name: "QUERY_SRQ", in: fields[abi.QuerySRQ], out: fields[abi.QuerySRQResp]},
	abi.CmdDestroySRQ:        {name: "DESTROY_SRQ", out: fields[abi.DestroySRQResp]},
	abi.CmdPostSRQRecv:       {name: "POST_SRQ_RECV"},
	abi.CmdOpenXRCD:          {name: "OPEN_XRCD", in: fields[abi.OpenXRCD], out: fields[abi.OpenXRCDResp]},
	abi.CmdCloseXRCD:         {name: "CLOSE_XRCD"},
	abi.CmdCreateXsrq:        {name: "CREATE_XSRQ"},
	abi.CmdOpenQP:            {name: "OPEN_QP", in: fields[abi.OpenQP], out: fields[abi.CreateQPResp]},
	abi.ExCmdModifyCQ:        {name: "MODIFY_CQ"},

	abi.CmdFlagExtended | abi.CmdQueryDevice: {in: fields[abi.ExQueryDevice], out: fields[abi.ExQueryDeviceResp]},
	abi.CmdFlagExtended | abi.CmdModifyQP:    {in: fields[abi.ExModifyQP], out: fields[abi.ExModifyQPResp]},
	abi.CmdFlagExtended | abi.ExCmdModifyCQ:  {in: fields[abi.ExModifyCQ]},
}

var cmCommands = map[uint32]command{
	abi.CMCmdCreateID:     {name: "CREATE_ID", in: fields[abi.CMCreateID], out: fields[abi.CMCreateIDResp], responseAt: 8},
	abi.CMCmdDestroyID:    {name: "DESTROY_ID", in: fields[abi.CMDestroyID], out: fields[abi.CMDestroyIDResp]},
	abi.CMCmdBindIP:       {name: "BIND_IP", in: fields[abi.CMBindIP]},
	abi.CMCmdResolveIP:    {name: "RESOLVE_IP", in: fields[abi.CMResolveIP]},
	abi.CMCmdResolveRoute: {name: "RESOLVE_ROUTE", in: fields[abi.CMResolveRoute]},
	abi.CMCmdQueryRoute:   {name: "QUERY_ROUTE"},
	abi.CMCmdConnect:      {name: "CONNECT", in: fields[abi.CMConnect]},
	abi.CMCmdListen:       {name: "LISTEN", in: fields[abi.CMListen]},
	abi.CMCmdAccept:       {name: "ACCEPT", in: fields[abi.CMAccept]},
	abi.CMCmdReject:       {name: "REJECT", in: fields[abi.CMReject]},
	abi.CMCmdDisconnect:   {name: "DISCONNECT", in: fields[abi.CMDisconnect]},
	abi.CMCmdInitQPAttr:   {name: "INIT_QP_ATTR", in: fields[abi.CMInitQPAttr], out: fields[abi.QPAttr]},
	abi.CMCmdGetEvent:     {name: "GET_EVENT", in: fields[abi.CMGetEvent], out: fields[abi.CMEventResp]},
	abi.CMCmdGetOption:    {name: "GET_OPTION"},
	abi.CMCmdSetOption:    {name: "SET_OPTION", in: fields[abi.CMSetOption]},
	abi.CMCmdNotify:       {name: "NOTIFY", in: fields[abi.CMNotify]},
	abi.CMCmdJoinIPMcast:  {name: "JOIN_IP_MCAST", in: fields[abi.CMJoinIPMcast]},
	abi.CMCmdLeaveMcast:   {name: "LEAVE_MCAST"},
	abi.CMCmdMigrateID:    {name: "MIGRATE_ID", in: fields[abi.CMMigrateID], out: fields[abi.CMMigrateResp]},
	abi.CMCmdQuery:        {name: "QUERY", in: fields[abi.CMQuery]},
	abi.CMCmdBind:         {name: "BIND", in: fields[abi.CMBind]},
	abi.CMCmdResolveAddr:  {name: "RESOLVE_ADDR", in: fields[abi.CMResolveAddr]},
	abi.CMCmdJoinMcast:    {name: "JOIN_MCAST", in: fields[abi.CMJoinMcast], out: fields[abi.CMCreateIDResp]},
}
