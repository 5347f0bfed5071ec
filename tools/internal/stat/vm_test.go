//go:build vm && linux

package stat_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// devinfoNames gives ibv_devinfo's name for each line that it has too.
var devinfoNames = map[string]string{
	"hca_id": "hca_id", "fw_ver": "fw_ver", "node_guid": "node_guid", "sys_image_guid": "sys_image_guid",
	"vendor_id": "vendor_id", "vendor_part_id": "vendor_part_id", "hw_ver": "hw_ver", "num_phys_ports": "phys_port_cnt",
	"max_mr_size": "max_mr_size", "page_size_cap": "page_size_cap", "flags": "device_cap_flags_ex",
	"max_num_qp": "max_qp", "max_qp_ous_wr": "max_qp_wr", "max_num_sg_ent": "max_sge", "max_num_sg_ent_rd": "max_sge_rd",
	"max_num_cq": "max_cq", "max_num_ent_cq": "max_cqe", "max_num_mr": "max_mr", "max_pd_num": "max_pd",
	"max_qp_ous_rd_atom": "max_qp_rd_atom", "max_ee_ous_rd_atom": "max_ee_rd_atom", "max_res_rd_atom": "max_res_rd_atom",
	"max_qp_init_rd_atom": "max_qp_init_rd_atom", "max_ee_init_rd_atom": "max_ee_init_rd_atom", "atomic_cap": "atomic_cap",
	"max_ee_num": "max_ee", "max_rdd_num": "max_rdd", "max_mw_num": "max_mw", "max_ah_num": "max_ah", "max_num_fmr": "max_fmr",
	"max_raw_ipv6_qp": "max_raw_ipv6_qp", "max_raw_ethy_qp": "max_raw_ethy_qp", "max_mcast_grp_num": "max_mcast_grp",
	"max_mcast_qp_attach_num": "max_mcast_qp_attach", "max_total_mcast_qp_attach_num": "max_total_mcast_qp_attach",
	"max_num_srq": "max_srq", "max_wqe_per_srq": "max_srq_wr", "max_srq_sentries": "max_srq_sge",
	"max_pkeys": "max_pkeys", "local_ca_ack_delay": "local_ca_ack_delay",
	"port": "port", "port_state": "state", "phys_state": "phys_state", "max_mtu": "max_mtu", "active_mtu": "active_mtu",
	"sm_lid": "sm_lid", "port_lid": "port_lid", "port_lmc": "port_lmc", "link_layer": "link_layer", "max_msg_sz": "max_msg_sz",
	"capability_mask": "port_cap_flags", "max_vl_num": "max_vl_num", "bad_pkey_counter": "bad_pkey_cntr",
	"qkey_viol_counter": "qkey_viol_cntr", "sm_sl": "sm_sl", "pkey_tbl_len": "pkey_tbl_len", "gid_tbl_len": "gid_tbl_len",
	"subnet_timeout": "subnet_timeout", "initTypeReply": "init_type_reply",
	"GID[ 0]": "GID[  0]", "GID[ 1]": "GID[  1]", "GID[ 2]": "GID[  2]",
}

func fields(t *testing.T, separator, program string, args ...string) map[string]string {
	t.Helper()
	out, err := exec.Command(program, args...).Output()
	if err != nil {
		t.Fatalf("%s: %v", program, err)
	}
	found := map[string]string{}
	for line := range strings.Lines(string(out)) {
		name, value, _ := strings.Cut(line, separator)
		found[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return found
}

// canonical returns a value's first word without its base, case or punctuation.
func canonical(value string) string {
	word, _, _ := strings.Cut(value, " ")
	if n, err := strconv.ParseUint(word, 0, 64); err == nil {
		return fmt.Sprint(n)
	}
	return strings.NewReplacer(":", "", "_", "", ",", "").Replace(strings.ToLower(word))
}

func TestVMAgreesWithDevinfo(t *testing.T) {
	vstat := filepath.Join(t.TempDir(), "vstat")
	if err := os.Symlink(os.Getenv("DOORBELL"), vstat); err != nil {
		t.Fatal(err)
	}
	ours, theirs := fields(t, "=", vstat, "-v"), fields(t, ":", "ibv_devinfo", "-v")
	if _, both := ours["2 HCA found:"]; !both {
		t.Errorf("no heading for two adapters: %v", ours)
	}
	theirs["atomic_cap"] = regexp.MustCompile(`\d+`).FindString(theirs["atomic_cap"])
	for name, theirName := range devinfoNames { // of rxe1, which both print last
		if ours[name] == "" || canonical(ours[name]) != canonical(theirs[theirName]) {
			t.Errorf("%s=%s, but ibv_devinfo has %s: %s", name, ours[name], theirName, theirs[theirName])
		}
	}

	lanes, _, _ := strings.Cut(theirs["active_width"], " ")
	rate, _ := os.ReadFile("/sys/class/infiniband/rxe1/ports/1/rate")
	if !strings.Contains(ours["rate"], "("+lanes) || !strings.HasPrefix(string(rate), strings.Fields(ours["rate"])[0]+" Gb/sec") {
		t.Errorf("rate=%s, but ibv_devinfo has %s and sysfs %s", ours["rate"], lanes, rate)
	}
	if want := "::ffff:192.0.2.2 (RoCE v2, veth1)"; ours["GID[ 1]"] != want {
		t.Errorf("GID[ 1]= %s, want %s", ours["GID[ 1]"], want)
	}
	if ours["resource[qp]"] == "" || ours["counter[sent_pkts]"] == "" {
		t.Errorf("resource counts or counters are missing: %v", ours)
	}
}
