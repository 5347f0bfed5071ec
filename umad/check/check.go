// Package check judges the health of an InfiniBand subnet from a snapshot.
package check

import "github.com/doorbell-rdma/doorbell/umad/snapshot"

// Fabric returns what is wrong with a subnet, worst first. plan may be nil.
func Fabric(s, plan *snapshot.Snapshot) []Finding {
	var findings []Finding
	for _, flaw := range s.Flaws {
		findings = append(findings, Finding{"silent-node", Error, flaw.String(), []Port{portOf(flaw.Port)}})
	}
	return findings
}
