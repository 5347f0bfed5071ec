package commands_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
)

// says runs a command, and checks its exit code and that its two outputs hold each phrase.
func says(t *testing.T, line string, code int, phrases ...string) (stdout string) {
	t.Helper()
	out, errs, got := run(t, "doorbell "+line)
	for _, phrase := range phrases {
		if !strings.Contains(out+errs, phrase) {
			t.Errorf("%s: no %q in\n%s%s", line, phrase, out, errs)
		}
	}
	if got != code {
		t.Errorf("%s: exit code %d, want %d\n%s%s", line, got, code, out, errs)
	}
	return out
}

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOpenSMsFilesShapeTheFabric(t *testing.T) {
	for _, flags := range []string{"--partitions testdata/partitions.conf", "--sm-config testdata/partitions.conf", "--sm-config testdata/site.conf"} {
		says(t, "query pkeys --sim "+flags, 0, "0xffff", "0x8001")
	}
	const site = " --sim --sm-config testdata/site.conf"
	says(t, "stat"+site, 0, "fec0::1:200:1:0:1", "site.conf:4: routing_engine: ftree does not fit", "minhop routes the subnet")
	says(t, "query mcmemberrecord"+site, 0, "ff12:401b:8001::ffff:ffff")
	says(t, "query path host1"+site, 0, "fec0::1:200:1:0:1")
	for _, tool := range twoSided {
		says(t, tool+site, 0)
	}
	levels := " --sim --sm-config " + saved(t, "qos TRUE") + " --partitions " + saved(t, "Default=0x7fff:ALL=full; a=1,sl=3,indx0:ALL_CAS=full,0x99;")
	says(t, "query path host1 pkey=0x8001 --json"+levels, 0, `"sl": 3`, "no port of this fabric: 1")
	says(t, "pingpong rc -n 2"+levels, 0, "using P_Key 0x8001")
	says(t, "qos check --sim --expect testdata/partitions.conf", 1, "no opensm.conf")
	says(t, "qos check --sim --expect testdata/ring.topo", 1, "no opensm.conf")
	says(t, "qos check --sim --expect "+saved(t, ""), 1, "no opensm.conf")
}

func TestToolsSayWhichPartitionAndClassTheyUsed(t *testing.T) {
	const partitions = " --sim --partitions testdata/partitions.conf"
	for _, tool := range twoSided {
		says(t, tool+partitions, 0, "using P_Key 0xffff\n")
		says(t, tool+" --topology roce:2 --tclass 104", 0, "using P_Key 0xffff, traffic class 104 (DSCP 26)")
		if strings.HasPrefix(tool, "fabtest") && !strings.HasSuffix(tool, "-b") {
			says(t, tool+partitions+" --pkey 0x8001", 22, "takes the partition from the IP address")
			continue
		}
		says(t, tool+partitions+" --pkey 1 --json", 0, `"pkey": `, "8001")
	}
	says(t, "pingpong rc --sim --pkey 0x8002", 1, "no member of partition 0x0002")
	says(t, "pingpong rc --sim --pkey 0", 2, "not its index")
	says(t, "pingpong rc --sim --tclass 4", 1, "--tclass is for RoCE")
}

func TestPacketsCarryThePartitionAndClass(t *testing.T) {
	capture := filepath.Join(t.TempDir(), "c.pcap")
	for _, tool := range []string{"pingpong rc -n 2", "pingpong ud -n 2", "qos measure --duration 5us", "fabtest msg -b", "fabtest dgram -b", "fabtest dgram", "fabtest msg"} {
		says(t, tool+" --topology roce:2 --tclass 104 --capture "+capture, 0)
		eachDataPacket(t, capture, func(class uint8, _ uint16) {
			if class&^3 != 104 {
				t.Fatalf("%s: a packet has traffic class %d", tool, class)
			}
		})
		if strings.HasPrefix(tool, "fabtest") && !strings.HasSuffix(tool, "-b") {
			continue
		}
		says(t, tool+" --sim --partitions testdata/partitions.conf --pkey 0x8001 --capture "+capture, 0)
		eachDataPacket(t, capture, func(_ uint8, key uint16) {
			if key != 0x8001 {
				t.Fatalf("%s: a packet has P_Key %#x", tool, key)
			}
		})
	}
}

// eachDataPacket visits the packets that are for no management QP. A record is
// Ethernet, IPv4 and UDP, or else ERF and LRH, and then the BTH.
func eachDataPacket(t *testing.T, path string, visit func(class uint8, key uint16)) {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	visited := 0
	for data, _, err := reader.ReadPacketData(); err == nil; data, _, err = reader.ReadPacketData() {
		bth := data[16+8:]
		if reader.LinkType() == layers.LinkTypeEthernet {
			if binary.BigEndian.Uint16(data[12:]) != uint16(layers.EthernetTypeIPv4) {
				continue
			}
			bth = data[14+20+8:]
		}
		if binary.BigEndian.Uint32(bth[4:])&0xffffff > 1 {
			visit(data[15], binary.BigEndian.Uint16(bth[2:]))
			visited++
		}
	}
	if visited == 0 {
		t.Fatal("the capture has no data packet")
	}
}

func TestAHostsNameSelectsItsAdapters(t *testing.T) {
	const rails = " --topology rail:4x8"
	says(t, "route gpu0 gpu3"+rails, 0, `"gpu0 mlx5_0"`, `"gpu3 mlx5_0"`)
	says(t, "route gpu3 --host 9"+rails, 0, `"gpu3 mlx5_2"`)
	says(t, "counters gpu2"+rails, 0, `"gpu2 mlx5_0"`, `"gpu2 mlx5_7"`)
	says(t, "query nodedesc gpu2"+rails, 0, `"gpu2" has 8 adapters; this is "gpu2 mlx5_0"`)
	says(t, "route gpu"+rails, 1, `32 nodes are called "gpu"`)
}

func TestNodeNameMapWorksEverywhere(t *testing.T) {
	var fabric struct {
		Nodes []struct{ GUID, Description string }
	}
	if err := json.Unmarshal([]byte(says(t, "discover --sim --json", 0)), &fabric); err != nil {
		t.Fatal(err)
	}
	var names string
	for _, n := range fabric.Nodes {
		names += fmt.Sprintf("%s \"rack4-%s\"\n", n.GUID, map[string]string{"host0": "left", "host1": "right", "switch0": "top"}[strings.Fields(n.Description)[0]])
	}
	flags := " --sim --node-name-map " + saved(t, names)
	says(t, "discover"+flags, 0, `"rack4-top"`, `"rack4-right"`)
	says(t, "route right"+flags, 0, `"rack4-left"`, `"rack4-top"`, `"rack4-right"`)
	says(t, "counters top"+flags, 0, `"rack4-top"`)
	says(t, "query nodedesc right"+flags, 0, "host1")
	says(t, "qos measure --duration 20us --host right"+flags, 0, "rack4-right port 1")
	says(t, "check --fault slow=right"+flags, 1, `"rack4-right" port 1`, `"rack4-top" port 2`)
	says(t, "export --fabric --once"+flags, 0, `"rack4-top"`)
	says(t, "pingpong rc -n 2 --peer left"+flags, 0)

	kept := filepath.Join(t.TempDir(), "snapshot")
	says(t, "check --sim --fault slow=host1 --save "+kept, 1)
	says(t, "check --from "+kept+" --node-name-map "+saved(t, names), 1, `"rack4-right" port 1`)
}

func TestLinkInfoIsATopologyAndAPlan(t *testing.T) {
	const samples = "../../../umad/topo/testdata/"
	says(t, "discover --topology "+samples+"one-link.iblinkinfo", 0, "4xNDR")
	for _, plan := range []string{"reference.iblinkinfo", "reference-l.iblinkinfo"} {
		flags := " --topology " + samples + "reference.topo --against " + samples + plan
		if out, _, _ := run(t, "doorbell check --json"+flags); strings.Contains(out, "plan") {
			t.Errorf("%s differs from its own fabric:\n%s", plan, out)
		}
		says(t, "check --fault cut=leaf1:7"+flags, 1, `"leaf1" port 7`, `"spine1" port 1`)
	}
}
