package stat

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// folder is a folder of sysfs, which describes even a device that cannot be
// opened. Drivers differ in which files they have and in what those hold, so a
// file that is missing or unreadable is only a value that is absent.
type folder struct {
	sys  fs.FS
	path string
}

func (f folder) sub(elem ...string) folder {
	return folder{f.sys, path.Join(f.path, path.Join(elem...))}
}

func (f folder) read(name string) string {
	text, _ := fs.ReadFile(f.sys, path.Join(f.path, name))
	return strings.TrimSpace(string(text))
}

// numbered returns the entries whose names are numbers, in order.
func (f folder) numbered() []int {
	entries, _ := fs.ReadDir(f.sys, f.path)
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// source says which file holds a line's value, and how to read it.
type source struct {
	name, file string
	parse      func(string) (any, error)
}

func asText(s string) (any, error)   { return s, nil }
func asNumber(s string) (any, error) { return strconv.ParseUint(s, 0, 64) }
func asHex(s string) (any, error)    { return strconv.ParseUint(strings.TrimPrefix(s, "0x"), 16, 64) }
func asGUID(s string) (any, error)   { return ib.ParseGUID(s) }

// asLabel reads the name in "1: CA".
func asLabel(s string) (any, error) { return s[strings.IndexByte(s, ' ')+1:], nil }

// asCode reads the number in "4: ACTIVE".
func asCode[T ~uint8](name func(T) string) func(string) (any, error) {
	return func(s string) (any, error) {
		code, _, _ := strings.Cut(s, ":")
		n, err := strconv.ParseUint(code, 10, 8)
		return name(T(n)), err
	}
}

var adapterSources = []source{
	{"vendor_id", "device/vendor", asNumber},
	{"vendor_part_id", "device/device", asNumber},
	{"hw_ver", "hw_rev", asHex},
	{"fw_ver", "fw_ver", asText},
	{"PSID", "board_id", asText},
	{"node_guid", "node_guid", asGUID},
	{"sys_image_guid", "sys_image_guid", asGUID},
	{"node_type", "node_type", asLabel},
	{"node_desc", "node_desc", asText},
}

var portSources = []source{
	{"port_state", "state", asCode(stateName)},
	{"phys_state", "phys_state", asCode(ib.PhysState.String)},
	{"link_layer", "link_layer", asText},
	{"rate", "rate", asText},
	{"sm_lid", "sm_lid", asNumber},
	{"port_lid", "lid", asNumber},
	{"port_lmc", "lid_mask_count", asNumber},
	{"capability_mask", "cap_mask", asNumber},
	{"sm_sl", "sm_sl", asNumber},
}

func (f folder) values(sources []source) values {
	v := values{}
	for _, s := range sources {
		if text := f.read(s.file); text != "" {
			if value, err := s.parse(text); err == nil {
				v[s.name] = value
			}
		}
	}
	return v
}

var pciAddress = regexp.MustCompile(`[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]`)

// pciLocation returns the address of a device's PCI function, if it has one.
func (f folder) pciLocation() string {
	target, _ := fs.ReadLink(f.sys, f.sub("device").path)
	return pciAddress.FindString(path.Base(target) + "\n" + f.read("device/uevent"))
}

// gids returns the entries of a port's GID table that are in use.
func (f folder) gids() []gid {
	var gids []gid
	for _, index := range f.sub("gids").numbered() {
		entry := strconv.Itoa(index)
		value, err := ib.ParseGID(f.read("gids/" + entry))
		if err != nil || value.IsZero() || value == ib.MakeGID(ib.DefaultPrefix, 0) {
			continue
		}
		g := gid{Index: index, GID: value, Interface: f.read("gid_attrs/ndevs/" + entry)}
		switch kind := f.read("gid_attrs/types/" + entry); {
		case f.read("link_layer") == "InfiniBand":
			g.Type = new(ib.GIDInfiniBand)
		case kind == "RoCE v2":
			g.Type = new(ib.GIDRoCEv2)
		case kind == "IB/RoCE v1":
			g.Type = new(ib.GIDRoCEv1)
		}
		gids = append(gids, g)
	}
	return gids
}
