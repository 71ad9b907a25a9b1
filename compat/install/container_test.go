//go:build linux

package install

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// An image is what the last stage of deploy/Dockerfile gives a container.
type image struct {
	node
	entrypoint, arguments []string
}

var healthURL = regexp.MustCompile(`"http://127\.0\.0\.1(:[^"]+)"`)

func readImage(t *testing.T) (im image) {
	t.Helper()
	for line := range strings.Lines(read(t, "deploy/Dockerfile")) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "FROM":
			im = image{}
		case "ENV":
			im.env = append(im.env, strings.Fields(rest)...)
		case "VOLUME":
			im.volume = rest
		case "EXPOSE":
			for port := range strings.FieldsSeq(rest) {
				im.ports = append(im.ports, number(t, port))
			}
		case "HEALTHCHECK":
			im.health = healthURL.FindStringSubmatch(rest)[1]
		case "ENTRYPOINT":
			must(t, json.Unmarshal([]byte(rest), &im.entrypoint))
		case "CMD":
			must(t, json.Unmarshal([]byte(rest), &im.arguments))
		}
	}
	return im
}

// container gives the image's own arguments if there are no others.
func (im image) container(arguments []string, env ...string) node {
	if arguments == nil {
		arguments = im.arguments
	}
	n := im.node
	n.command, n.env, n.ports = slices.Concat(im.entrypoint, arguments), slices.Concat(im.env, env), slices.Clone(im.ports)
	return n
}

func TestImage(t *testing.T) {
	deploy(t, newSite(t), password, readImage(t).container(nil, "APOGEE_ADMIN_PASSWORD="+password))
}
