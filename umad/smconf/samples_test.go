//go:build samples

package smconf

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestPublishedOptions(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(os.Getenv("DOORBELL_SAMPLES"), "qos", "options-*.conf"))
	if paths == nil {
		t.Fatal("there are no samples")
	}
	for _, path := range paths {
		config, _, err := Load(path)
		same := reflect.DeepEqual(config.Tables(ib.CA, 1, &commonPort), new(Config).Tables(ib.CA, 1, &commonPort))
		if err != nil || same != strings.Contains(path, "default") {
			t.Errorf("%s: %v; gives the default tables: %v", path, err, same)
		}
	}
}
