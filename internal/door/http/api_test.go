package http

import (
	"bytes"
	"flag"
	"os"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the OpenAPI file")

func TestTheOpenAPIFileIsCurrent(t *testing.T) {
	const path = "../../../docs/openapi.yaml"
	_, description := NewAPI(nil)
	current, err := description.YAML()
	if err == nil && *update {
		err = os.WriteFile(path, current, 0o644)
	}
	if written, _ := os.ReadFile(path); err != nil || !bytes.Equal(written, current) {
		t.Errorf("%s is out of date (%v); run: go test ./internal/door/http -update", path, err)
	}
}
