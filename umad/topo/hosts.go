package topo

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Host is one machine, as its adapters' descriptions show it.
type Host struct {
	// Name is the first word of the descriptions. It is empty if they name no host.
	Name string
	// Adapters is in the graph's order.
	Adapters []Adapter
}

// Adapter is one of a host's adapters.
type Adapter struct {
	Node *Node
	// Device is the name that the host's kernel gives the adapter. It is mlx5_0
	// unless the description says otherwise.
	Device string
}

var (
	// Until its host sets a description, an adapter gives its part number or
	// its maker, or the name of a host that has not been given one.
	namesNoHost = regexp.MustCompile(`(?i)^(MT\d{4,5}( |$)|Mellanox Technologies|QLogic Infiniband|localhost([ .]|$))`)
	// rdma-ndd(8) sets "HOST DEVICE". Older start-up scripts count from HCA-1.
	deviceName   = regexp.MustCompile(`^[a-z][a-z0-9_]{0,30}[0-9][a-z0-9_]{0,30}$`)
	deviceNumber = regexp.MustCompile(`(?i)^HCA-([1-9][0-9]{0,3})$`)
)

// Hosts says which adapters belong to one machine: those that are described by
// the same host name and a device, as "node7 mlx5_0" and "node7 HCA-2" are.
// HCA-2 is a host's second device, mlx5_1.
//
// Any other adapter is a host by itself. So is one whose host has a device of
// that name already. An aggregation node belongs to no host.
func (g *Graph) Hosts() []Host {
	type place struct{ host, device string }
	var hosts []Host
	byName, taken := map[string]int{}, map[place]bool{}
	for n := range g.OfType(ib.CA) {
		if n.isInNoHost() {
			continue
		}
		name, device := n.hostAndDevice()
		adapter, key := Adapter{n, device}, strings.ToLower(name)
		i, known := byName[key]
		switch {
		case device == "":
			adapter.Device = "mlx5_0"
			if n.IsEFA() {
				adapter.Device = "efa_0"
			}
		case known && !taken[place{key, device}]:
			hosts[i].Adapters, taken[place{key, device}] = append(hosts[i].Adapters, adapter), true
			continue
		case !known && name != "":
			byName[key], taken[place{key, device}] = len(hosts), true
		}
		hosts = append(hosts, Host{name, []Adapter{adapter}})
	}
	return hosts
}

func (n *Node) isInNoHost() bool {
	return n.Type != ib.CA || n.NumPorts() == 0 || n.IsAggregationNode()
}

// Device returns the device that an adapter's name gives, such as mlx5_1, or nothing.
// Adapters with the same one are on one rail.
func (n *Node) Device() string {
	_, device := n.hostAndDevice()
	return device
}

// hostAndDevice goes by the description, and by the alias where that names no host.
func (n *Node) hostAndDevice() (host, device string) {
	if host, device = parseDescription(n.Description); host == "" && n.Alias != "" {
		return parseDescription(n.Alias)
	}
	return host, device
}

// parseDescription returns the host and the device that a description names.
// Each is empty if it names none.
func parseDescription(description string) (host, device string) {
	words := strings.Fields(description)
	if len(words) > 0 && !namesNoHost.MatchString(strings.Join(words, " ")) {
		host = words[0]
	}
	if len(words) != 2 {
		return host, ""
	}
	if match := deviceNumber.FindStringSubmatch(words[1]); match != nil {
		number, _ := strconv.Atoi(match[1]) // it is at most four digits
		return host, fmt.Sprint("mlx5_", number-1)
	}
	return host, deviceName.FindString(words[1])
}

// IsAggregationNode reports whether the node is the part of a switch that does
// SHARP's arithmetic. It has an adapter's type, but runs no programs.
func (n *Node) IsAggregationNode() bool {
	return strings.HasSuffix(strings.TrimSpace(n.Description), " Aggregation Node")
}
