//go:build linux

package install

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

func TestComposeSingle(t *testing.T) {
	deploy(t, newSite(t), password, composeNodes(t, "single.yaml", 1)...)
}

func TestComposeCluster(t *testing.T) {
	deploy(t, newSite(t), password, composeNodes(t, "cluster.yaml", 3)...)
}

func composeNodes(t *testing.T, file string, want int) (nodes []node) {
	t.Helper()
	var project struct {
		Services map[string]struct {
			Command, Ports, Volumes []string
			Environment             map[string]string
			Grace                   time.Duration `yaml:"stop_grace_period"`
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, "deploy/compose/"+file)), &project))
	if len(project.Services) != want {
		t.Fatalf("%s has %d services, want %d", file, len(project.Services), want)
	}
	for _, name := range slices.Sorted(maps.Keys(project.Services)) {
		service := project.Services[name]
		n := readImage(t).container(service.Command)
		for variable, value := range service.Environment {
			n.env = append(n.env, variable+"="+os.Expand(value, interpolate))
		}
		for _, mapping := range service.Ports {
			n.ports = append(n.ports, number(t, mapping[strings.LastIndex(mapping, ":")+1:]))
		}
		_, n.volume, _ = strings.Cut(service.Volumes[0], ":")
		if n.grace = service.Grace; want > 1 {
			n.name = name
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// interpolate knows NAME:?error and NAME:-default, in a shell that has the variables of docs/deploying.md.
func interpolate(expression string) string {
	if _, fallback, ok := strings.Cut(expression, ":-"); ok {
		return fallback
	}
	name, _, _ := strings.Cut(expression, ":?")
	return map[string]string{"APOGEE_ADMIN_PASSWORD": password, "APOGEE_CLUSTER_SECRET": clusterSecret}[name]
}
