// Kubetypes decodes a manifest as the API server does with strict validation, and checks what its
// objects say of each other. scripts/check-release builds it in a module of its own, which keeps
// Kubernetes out of Apogee's.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

func main() {
	log.SetFlags(0)
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(core.AddToScheme, apps.AddToScheme, policy.AddToScheme)
	must(kinds.AddToScheme(scheme))
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	manifest, err := io.ReadAll(os.Stdin)
	must(err)

	var set *apps.StatefulSet
	var selectors []labels.Set
	var headless []string
	for document := range strings.SplitSeq(string(manifest), "\n---\n") {
		object, kind, err := decoder.Decode([]byte(document), nil, nil)
		must(err)
		fmt.Println("decoded", kind)
		switch o := object.(type) {
		case *apps.StatefulSet:
			set, selectors = o, append(selectors, o.Spec.Selector.MatchLabels)
		case *policy.PodDisruptionBudget:
			selectors = append(selectors, o.Spec.Selector.MatchLabels)
		case *core.Service:
			if selectors = append(selectors, o.Spec.Selector); o.Spec.ClusterIP == core.ClusterIPNone && o.Spec.PublishNotReadyAddresses {
				headless = append(headless, o.Name)
			}
		}
	}
	for _, selector := range selectors {
		if len(selector) == 0 || !selector.AsSelector().Matches(labels.Set(set.Spec.Template.Labels)) {
			log.Fatalf("the selector %q does not pick out the pods", selector)
		}
	}
	if !slices.Contains(headless, set.Spec.ServiceName) || set.Spec.PodManagementPolicy != apps.ParallelPodManagement {
		log.Fatal("no cluster would form: the pods must start in parallel, under a headless Service that names those which are not ready")
	}
	if set.Spec.Template.Spec.Containers[0].VolumeMounts[0].Name != set.Spec.VolumeClaimTemplates[0].Name {
		log.Fatal("the volume that is mounted is not the one that is claimed")
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
