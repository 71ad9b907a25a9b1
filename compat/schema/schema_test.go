// Package schema holds Apogee's own description of the gRPC protocol against the official one.
package schema

import (
	"encoding/base64"
	"os"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// Profiles of java/pom.xml: the server's rocketmq-proto 2.1.2, and the 2.2.0 inside the SDK.
const serverJars, sdkJars = "5.5.1", "sdk"

func TestOurProtocolIsPartOfTheOfficialOne(t *testing.T) {
	own := serviceIn(t, decode(t, output(t, beside(""))))
	for _, profile := range []string{serverJars, sdkJars} {
		t.Run(profile, func(t *testing.T) {
			c := compare(own, serviceIn(t, decode(t, official(t, profile))))
			for _, difference := range c.differences {
				t.Error(difference)
			}
			for _, name := range c.unreached(own.ParentFile()) {
				t.Errorf("no RPC uses %s, so it was compared with nothing", name)
			}
		})
	}
}

func TestEachKindOfDifferenceIsNoticed(t *testing.T) {
	type file = descriptorpb.FileDescriptorProto
	own, theirs := output(t, beside("")), serviceIn(t, decode(t, official(t, sdkJars)))
	message := func(f *file) *descriptorpb.FieldDescriptorProto { return f.GetMessageType()[0].GetField()[1] } // of Status
	for name, plant := range map[string]func(*file){
		"field number": func(f *file) { message(f).Number = new(int32(99)) },
		"field name":   func(f *file) { message(f).Name = new("text") },
		"field type":   func(f *file) { message(f).Type = descriptorpb.FieldDescriptorProto_TYPE_BYTES.Enum() },
		"label":        func(f *file) { message(f).Label = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum() },
		"enum value":   func(f *file) { f.GetEnumType()[0].GetValue()[1].Number = new(int32(200)) },
		"RPC name":     func(f *file) { f.GetService()[0].GetMethod()[0].Name = new("Route") },
		"streaming":    func(f *file) { f.GetService()[0].GetMethod()[0].ServerStreaming = new(true) },
	} {
		files := decode(t, own)
		plant(files[0])
		if got := compare(serviceIn(t, files), theirs).differences; len(got) != 1 {
			t.Errorf("a wrong %s gave the differences %q, want one", name, got)
		}
	}
}

func TestOurPackageLinksBesideAnOfficialSDK(t *testing.T) {
	own := output(t, beside(official(t, sdkJars)))

	if out, err := beside(own).CombinedOutput(); err == nil || !strings.Contains(string(out), "already registered") {
		t.Errorf("a clash with our own names went unnoticed: %v\n%s", err, out)
	}
}

// Importing package pb instead would tie the stock clients' dependencies to the server's.
func beside(descriptors string) *exec.Cmd {
	cmd := harness.Command("go", "-C", "../..", "run", "./internal/door/grpc/pb/testdata/beside")
	cmd.Stdin = strings.NewReader(descriptors)
	return cmd
}

func official(t *testing.T, profile string) string {
	t.Helper()
	classpath, err := jvm.Classpath(profile, "testdata")
	if err != nil {
		t.Fatal(err)
	}
	return output(t, jvm.Command(t.TempDir(), "127.0.0.1:1", "-cp", classpath, "Descriptors"))
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Args[0], err, &stderr)
	}
	return string(out)
}

func decode(t *testing.T, lines string) (files []*descriptorpb.FileDescriptorProto) {
	t.Helper()
	for line := range strings.FieldsSeq(lines) {
		file := new(descriptorpb.FileDescriptorProto)
		raw, err := base64.StdEncoding.DecodeString(line)
		if err == nil {
			err = proto.Unmarshal(raw, file)
		}
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return files
}

// serviceIn returns the service of the last file.
func serviceIn(t *testing.T, files []*descriptorpb.FileDescriptorProto) protoreflect.ServiceDescriptor {
	t.Helper()
	var (
		known protoregistry.Files
		last  protoreflect.FileDescriptor
		err   error
	)
	for _, file := range append([]*descriptorpb.FileDescriptorProto{
		protodesc.ToFileDescriptorProto(durationpb.File_google_protobuf_duration_proto),
		protodesc.ToFileDescriptorProto(timestamppb.File_google_protobuf_timestamp_proto),
	}, files...) {
		if last, err = protodesc.NewFile(file, &known); err == nil {
			err = known.RegisterFile(last)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return last.Services().ByName("MessagingService")
}
