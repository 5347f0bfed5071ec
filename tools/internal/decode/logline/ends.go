package logline

import (
	"cmp"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Ends is what a line says of the two ends of a connection. Any part may be empty.
type Ends struct {
	Host, Device string
	Address      string // the reporter's own GID or IP address
	QPN          uint32
	// Peer is a host's name, or an IP address that may be on another network.
	Peer string
	// PeerAddress is where packets went: "LID 7", a GID, an IP address or a GUID.
	PeerAddress string
}

const (
	address  = `([0-9a-f]*[:.][0-9a-f:.]*[0-9a-f])`
	hostName = `([a-z0-9][\w.-]*)`
)

var (
	// Open MPI's BTL_PEER_ERROR.
	fromTo = regexp.MustCompile(hostName + ` to:? ` + hostName + `:? (?:error )?polling`)
	// Linux's RDS.
	addressPair = regexp.MustCompile(`completion on <` + address + `,` + address)

	libmlx5Title = regexp.MustCompile(`mlx5: ` + hostName + `: got completion`)
	traceLine    = regexp.MustCompile(`\.\d{9} ` + hostName + ` u(?:verbs|mad)\d+ `)

	devices   = compile(`hca ([a-z]\w*\d\w*)`, `infiniband (\w+):`, `(mlx\d_(?:bond_)?\d+)\b`)
	addresses = compile(`localgid ?`+address, `from gid index \d+ \(`+address, `local gid `+address)
	qpns      = compile(`qp(?:n|_num)?[ =:]+(0x[0-9a-f]{1,6})\b`, `qn (0x[0-9a-f]{1,6})\b`)
	peers     = compile(`from peer ([\w.:%-]+)<`, `peer(?:_nic)?[ =:]+(\d+\.\d+\.\d+\.\d+)`, `to (\d+\.\d+\.\d+\.\d+)`)
	peerLIDs  = compile(`rlid[ =](\d{1,5})\b`, `dlid[ =:]+(0x[0-9a-f]{1,4}|\d{1,5})\b`, `at lid (\d{1,5})\b`)
	peerGIDs  = compile(`remotegids? ?`+address, `remote gid `+address, `dgid[ =]`+address, `to qp \S+ at `+address,
		`tx -> `+address+`@o2ib`, `from `+address+`@o2ib`, `with `+address+`@o2ib`, `completion on `+address,
		dialCue+` \[?`+address+`(?:%[\w.-]+)?\]?:\d+: `)
	peerGUIDs = compile(`remote[ _]guid[ =:]+(0x[0-9a-f]{16})\b`, `peer[ _]guid[ =:]+(0x[0-9a-f]{16})\b`)

	// NCCL says at its start which address each host listens on.
	listening = regexp.MustCompile(`:` + address + `(?:%[\w.-]+)?<0>`)
)

// canonical returns an IP address or a GID in one spelling, or "" if it is none.
func canonical(text string) string {
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.IsUnspecified() {
		return ""
	}
	return addr.Unmap().WithZone("").String()
}

func findEnds(l line) Ends {
	qpn, _ := parseNumber(l.value(qpns...))
	e := Ends{
		Host: l.value(traceLine), Device: strings.ToLower(l.value(devices...)), QPN: uint32(qpn),
		Address: canonical(l.value(addresses...)), Peer: l.value(peers...),
		PeerAddress: cmp.Or(canonical(l.value(peerGIDs...)), strings.ToLower(l.value(peerGUIDs...))),
	}
	e.Peer = cmp.Or(canonical(e.Peer), e.Peer)
	// On RoCE, UCX prints a UDP port in the LID's place.
	const firstMulticastLID = 0xc000
	if lid, _ := parseNumber(l.value(peerLIDs...)); e.PeerAddress == "" && lid > 0 && lid < firstMulticastLID {
		e.PeerAddress = "LID " + strconv.FormatUint(lid, 10)
	}
	if l.has("polling") {
		if at := fromTo.FindStringSubmatchIndex(l.lower); at != nil {
			e.Host, e.Peer = l.text[at[2]:at[3]], l.text[at[4]:at[5]]
		}
	}
	if pair := addressPair.FindStringSubmatch(l.lower); pair != nil {
		e.Address, e.PeerAddress = canonical(pair[1]), canonical(pair[2])
	}
	return e
}

// OwnAddress returns the address that a line gives for the host that printed it, or "".
func OwnAddress(text string) string {
	if !strings.Contains(text, "<0>") {
		return ""
	}
	l := newLine(text)
	found := listening.FindStringSubmatch(l.lower)
	if found == nil || !l.has("using") {
		return ""
	}
	return canonical(found[1])
}

// Host returns the host that libmlx5 or --trace names in the title of a dump, or "".
func Host(text string) string { return newLine(text).value(libmlx5Title, traceLine) }
