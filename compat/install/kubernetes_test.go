//go:build linux

package install

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

const namespace = "queues"

// An object has the fields that matter here of each kind in the manifest. scripts/check-release checks the rest.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		Ports []struct {
			Target string `yaml:"targetPort"`
		}
		Replicas int
		Service  string `yaml:"serviceName"`
		Template struct {
			Spec struct {
				Grace      int `yaml:"terminationGracePeriodSeconds"`
				Containers []podContainer
			}
		}
	}
}

type podContainer struct {
	Args []string
	Env  []struct {
		Name, Value string
		From        struct {
			Field struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
			Secret struct{ Key string } `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Readiness struct {
		Get struct{ Path, Port string } `yaml:"httpGet"`
	} `yaml:"readinessProbe"`
	Liveness struct {
		Socket struct{ Port string } `yaml:"tcpSocket"`
	} `yaml:"livenessProbe"`
	Mounts []struct {
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

func TestStatefulSet(t *testing.T) {
	site := newSite(t)
	var set object
	var targets []string
	for document := range strings.SplitSeq(read(t, "deploy/kubernetes/apogee.yaml"), "\n---\n") {
		var o object
		if must(t, yaml.Unmarshal([]byte(document), &o)); o.Kind == "StatefulSet" {
			set = o
		}
		for _, port := range o.Spec.Ports {
			targets = append(targets, port.Target)
		}
	}
	if set.Spec.Replicas != len(machines) {
		t.Fatalf("it has %d replicas, want %d", set.Spec.Replicas, len(machines))
	}

	pod := set.Spec.Template.Spec
	c := pod.Containers[0]
	args, env := c.expand()
	n := readImage(t).container(args, env...)
	named := map[string]int{}
	for _, port := range c.Ports {
		named[port.Name], n.ports = port.Number, append(n.ports, port.Number)
	}
	for _, name := range append(targets, c.Readiness.Get.Port, c.Liveness.Socket.Port) {
		if named[name] == 0 {
			t.Fatalf("the container has no port named %q", name)
		}
	}
	n.health = fmt.Sprintf(":%d%s", named[c.Readiness.Get.Port], c.Readiness.Get.Path)
	n.volume, n.grace = c.Mounts[0].Path, time.Duration(pod.Grace)*time.Second

	var nodes []node
	for i := range set.Spec.Replicas {
		n.name = fmt.Sprintf("%s-%d.%s.%s.svc.cluster.local", set.Metadata.Name, i, set.Spec.Service, namespace)
		nodes = append(nodes, n)
	}
	deploy(t, site, password, nodes...)
}

var reference = regexp.MustCompile(`\$\(\w+\)`)

// expand does as the kubelet: $(NAME) is the value of an earlier variable. The Secret is that of docs/deploying.md.
func (c podContainer) expand() (args, env []string) {
	fields := map[string]string{"metadata.namespace": namespace}
	secret := map[string]string{"admin-password": password, "cluster-secret": clusterSecret}
	values := map[string]string{}
	expand := func(text string) string {
		return reference.ReplaceAllStringFunc(text, func(r string) string { return values[strings.Trim(r, "$()")] })
	}
	for _, v := range c.Env {
		values[v.Name] = expand(v.Value) + fields[v.From.Field.Path] + secret[v.From.Secret.Key]
		env = append(env, v.Name+"="+values[v.Name])
	}
	for _, arg := range c.Args {
		args = append(args, expand(arg))
	}
	return args, env
}
