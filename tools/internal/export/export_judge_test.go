//go:build judge

package export_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/export"
)

// startExporter serves a simulated fat tree of 16 hosts and 20 switches, and
// returns its address.
func startExporter(t *testing.T) string {
	exporter := exec.Command(os.Getenv("DOORBELL"), "export", "--topology", "fattree:4", "--fabric", "--listen", "127.0.0.1:0")
	notes, err := exporter.StderrPipe()
	if err != nil || exporter.Start() != nil {
		t.Fatal("cannot start $DOORBELL", err)
	}
	t.Cleanup(func() {
		_ = exporter.Process.Signal(os.Interrupt)
		if err := exporter.Wait(); err != nil {
			t.Errorf("after Ctrl-C: %v", err)
		}
	})
	line, _ := bufio.NewReader(notes).ReadString('\n')
	address, ok := strings.CutPrefix(strings.TrimSuffix(line, "/metrics\n"), "Serving http://")
	if !ok {
		t.Fatal(line)
	}
	return address
}

func get(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func TestJudgePromtool(t *testing.T) {
	metrics, err := get(t.Context(), "http://"+startExporter(t)+"/metrics")
	if err != nil || !strings.Contains(string(metrics), "rdma_fabric_port_errors_total") {
		t.Fatalf("%v: %s", err, metrics)
	}
	odd := clitest.Process{Local: oddHost{}}.Run(t, export.Command(), "--once").OK()
	for _, text := range []string{string(metrics), odd} {
		promtool := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
		promtool.Stdin = strings.NewReader(text)
		if out, err := promtool.CombinedOutput(); err != nil || len(out) > 0 {
			t.Errorf("%v: %s", err, out)
		}
	}
}

func TestJudgePrometheusScrapes(t *testing.T) {
	dir := t.TempDir()
	config := fmt.Sprintf("scrape_configs: [{job_name: rdma, scrape_interval: 2s, static_configs: [{targets: [%q]}]}]\n", startExporter(t))
	if err := os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	free.Close()

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	prometheus := exec.CommandContext(ctx, "prometheus", "--config.file", filepath.Join(dir, "prometheus.yml"),
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", free.Addr().String())
	if err := prometheus.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		stop()
		_ = prometheus.Wait() // it was killed
	}()

	// Both ends of the 48 links have carried the subnet manager's packets.
	query := "http://" + free.Addr().String() + "/api/v1/query?query=" + url.QueryEscape("count(rdma_fabric_port_transmit_bytes_total > 0) + 1000 * sum(rdma_fabric_node_up)")
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	for len(answer.Data.Result) == 0 {
		if time.Sleep(200 * time.Millisecond); ctx.Err() != nil {
			t.Fatal("Prometheus scraped nothing")
		}
		if body, err := get(ctx, query); err == nil {
			_ = json.Unmarshal(body, &answer) // until it is ready, it answers in plain text
		}
	}
	if got := answer.Data.Result[0].Value[1]; got != "36096" {
		t.Errorf("got %v, want 36 nodes and 96 ports", got)
	}
}

func TestJudgeAlertRules(t *testing.T) {
	for _, args := range [][]string{{"check", "rules", "../../../docs/alerts.yml"}, {"test", "rules", "testdata/alerts_test.yml"}} {
		if out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}
