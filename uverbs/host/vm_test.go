//go:build vm && linux

package host

import (
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func TestVMNetlinkAndSysfsAgree(t *testing.T) {
	want := []Device{
		{Name: "rxe0", Node: "/dev/infiniband/uverbs0", Driver: abi.DriverRXE, DriverABI: 2},
		{Name: "rxe1", Node: "/dev/infiniband/uverbs1", Driver: abi.DriverRXE, DriverABI: 2},
	}
	sys := Local().Sysfs()
	for source, got := range map[string][]Device{
		"Devices": must(Local().Devices()), "netlink": must(netlinkDevices(emptyFS{})), "sysfs": must(sysfsDevices(sys)),
	} {
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", source, diff)
		}
	}

	byNetlink := slices.Sorted(maps.Keys(must(netlinkCounters("rxe1", 1))))
	bySysfs := slices.Sorted(maps.Keys(must(sysfsCounters(sys, "rxe1", 1))))
	if !slices.Contains(byNetlink, "sent_pkts") || !slices.Equal(byNetlink, bySysfs) {
		t.Errorf("counters by netlink %v, by sysfs %v", byNetlink, bySysfs)
	}
	if counts := must(Local().Resources("rxe1")); counts["qp"] == 0 {
		t.Errorf("Resources = %v, want the kernel's own QP 1 among them", counts)
	}
}

func TestVMCommandsSurviveSetuid(t *testing.T) {
	const child = "DOORBELL_TEST_SETUID"
	if os.Getenv(child) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), child+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}

	// The threads must exist before the change to get credentials of their own.
	const threads = 4
	var locked, done sync.WaitGroup
	opened := make(chan File)
	locked.Add(threads)
	for range threads {
		done.Go(func() {
			runtime.LockOSThread()
			locked.Done()
			if err := createID(<-opened); err != nil {
				t.Errorf("CREATE_ID after Setuid: %v", err)
			}
		})
	}
	locked.Wait()
	if err := syscall.Setuid(65534); err != nil {
		t.Fatal(err)
	}
	f := must(Local().Open(cmNode))
	defer f.Close()
	for range threads {
		opened <- f
	}
	done.Wait()
}

func createID(f File) error {
	response := make([]byte, abi.Size[abi.CMCreateIDResp]())
	body := abi.CMCreateID{Response: abi.Address(response), Ps: abi.CMPortSpaceTCP}
	header := abi.CMCmdHdr{Cmd: abi.CMCmdCreateID, In: uint16(len(abi.Bytes(&body))), Out: uint16(len(response))}
	_, err := f.Write(slices.Concat(abi.Bytes(&header), abi.Bytes(&body)), response)
	return err
}
