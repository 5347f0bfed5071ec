package smconf

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// unset is how OpenSM writes an option that has no value.
const unset = "(null)"

// notModelled holds the options that change what a subnet does and that a
// Config has no field for. usual lists the values that need no warning.
var notModelled = map[string]struct{ usual, instead string }{
	"guid":                        {"0", "the manager runs on the switch of the first adapter"},
	"m_key":                       {"0", "no node asks for an M_Key"},
	"m_key_protection_level":      {"0", "no node asks for an M_Key"},
	"sm_key":                      {"1", "the key is 1"},
	"sa_key":                      {"1", "the key is 1"},
	"sm_priority":                 {"0 15", "the priority is 15"},
	"sm_inactive":                 {"FALSE", "the manager is the master"},
	"sm_sl":                       {"0", "the manager is reached on SL 0"},
	"lmc_esp0":                    {"FALSE", "a switch has one LID"},
	"reassign_lids":               {"FALSE", "ports keep the LIDs that the topology records"},
	"honor_guid2lid_file":         {"FALSE", "ports keep the LIDs that the topology records"},
	"sweep_on_trap":               {"TRUE", "the manager sweeps after each trap"},
	"no_clients_rereg":            {"FALSE", "a new manager asks clients to register again"},
	"subnet_timeout":              {"18", "it is 18"},
	"packet_life_time":            {"18", "it is 18"},
	"head_of_queue_lifetime":      {"18", "it is 18"},
	"leaf_head_of_queue_lifetime": {"16", "it is 16"},
	"vl_stall_count":              {"7", "it is 7"},
	"leaf_vl_stall_count":         {"7", "it is 7"},
	"local_phy_errors_threshold":  {"8", "it is 8"},
	"overrun_errors_threshold":    {"8", "it is 8"},

	"force_link_speed":     {"15 0", asCabled},
	"force_link_speed_ext": {"31 0", asCabled},
	"force_link_width":     {"255 0", asCabled},
	"fdr10":                {"1 0", asCabled},

	"allow_both_pkeys":                    {"FALSE", `a member that is "both" is a full one`},
	"qos_policy_file":                     {unset, "a path has its partition's SL, or the lowest that works"},
	"congestion_control":                  {"FALSE", "there is no congestion control"},
	"prefix_routes_file":                  {unset, "no path leaves the subnet"},
	"enable_quirks":                       {"FALSE", "paths have the largest MTU that fits"},
	"use_original_extended_sa_rates_only": {"FALSE", "paths have their true rates"},

	"connect_roots":             {"FALSE", "updn and ftree give no route from one root switch to another"},
	"avoid_throttled_links":     {"FALSE", "slow links carry routes too"},
	"port_profile_switch_nodes": {"FALSE", evenRoutes},
	"port_prof_ignore_file":     {unset, evenRoutes},
	"port_search_ordering_file": {unset, evenRoutes},
	"guid_routing_order_file":   {unset, evenRoutes},
	"port_shifting":             {"FALSE", evenRoutes},
	"scatter_ports":             {"0", evenRoutes},
	"hop_weights_file":          {unset, "each link counts as one hop"},
	"ids_guid_file":             {unset, "updn orders switches of one rank by GUID"},
	"cn_guid_file":              {unset, allCompute},
	"io_guid_file":              {unset, allCompute},
	"max_reverse_hops":          {"0", allCompute},
	"quasi_ftree_indexing":      {"FALSE", "ftree orders the leaves as it would in a whole tree"},

	"disable_multicast":        {"FALSE", "multicast works"},
	"consolidate_ipv6_snm_req": {"FALSE", "each group has its own MLID"},
	"mcgroup_join_validation":  {"TRUE", "the SA checks each join"},
	"sa_db_file":               {unset, "the SA starts with only the partitions' groups"},
	"perfmgr":                  {"FALSE", "the manager neither reads nor clears counters"},
}

const (
	asCabled   = "links have the width and speed that the topology gives"
	evenRoutes = "adapters' LIDs are spread evenly over equal ports"
	allCompute = "ftree takes every adapter for a compute node"
)

// harmless matches OpenSM's other options. They are about its own process, or
// count only together with an option that gets a warning.
var harmless = regexp.MustCompile(`^((perfmgr|cc|log|event|console|nue|lash|torus)_.*|` + strings.Join(strings.Fields(`
	m_key_lease_period m_key_lookup use_mfttop no_partition_enforcement part_enforce keep_pkey_indexes sm_assigned_guid
	sweep_interval force_heavy_sweep use_ucast_cache lid_matrix_dump_file lfts_file do_mesh_analysis
	guid_routing_order_no_scatter sa_db_dump ignore_other_sm sminfo_polling_timeout polling_retry_number max_wire_smps
	max_wire_smps2 max_smps_timeout transaction_timeout transaction_retries long_transaction_timeout max_msg_fifo_timeout
	single_thread daemon babbling_port_policy drop_event_subscriptions use_optimized_slvl fsync_high_avail_files
	node_name_map_name force_log_flush accum_log_file per_module_logging_file dump_files_dir exit_on_fatal console
	suppress_sl2vl_mad_status_errors ipoib_mcgroup_creation_validation`), "|") + `)$`)

var optionName = regexp.MustCompile(`^[a-z][a-z0-9]*(_[a-z0-9]+)+$`)

// stockFiles are named by every opensm.conf, and count only where they exist.
var stockFiles = []string{"/etc/opensm/qos-policy.conf", "/etc/opensm/prefix-routes.conf"}

// reviewOther looks at a line that sets nothing in the Config.
func (p *parser) reviewOther(value string) {
	option, matters := notModelled[p.option]
	switch {
	case matters:
		p.otherOptions++
		if !isUsual(value, option.usual) {
			p.notModelledf("%.60q is not modelled; in the simulator %s", value, option.instead)
		}
	case harmless.MatchString(p.option):
		p.otherOptions++
	case strings.HasPrefix(p.option, "qos_"):
		p.otherOptions++
		p.option = strconv.Quote(p.option)
		p.warnf("no such option")
	case optionName.MatchString(p.option):
		if p.unknown == nil {
			p.firstUnknown = p.line
		}
		p.unknown = append(p.unknown, p.option)
	default:
		p.strangeLines++
	}
}

func isUsual(value, usual string) bool {
	if slices.Contains(stockFiles, value) {
		_, err := os.Stat(value)
		return err != nil
	}
	if n, err := unsigned(value, 64); err == nil {
		value = strconv.FormatUint(n, 10)
	}
	return slices.ContainsFunc(strings.Fields(usual), func(u string) bool { return strings.EqualFold(u, value) })
}

// reviewUnknown gives one warning, since a vendor's OpenSM adds hundreds of options.
func (p *parser) reviewUnknown() {
	if p.unknown != nil {
		p.option, p.line = some(p.unknown), p.firstUnknown
		p.notModelledf("not in OpenSM 3.3, and ignored")
	}
}

// some quotes the first few of a list.
func some(names []string) string {
	const most = 5
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%.60q", name))
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-most)
	}
	return strings.Join(quoted, ", ")
}
