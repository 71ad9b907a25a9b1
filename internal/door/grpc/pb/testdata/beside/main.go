// Command beside links package pb, and registers the file descriptors on its input as an official
// SDK's generated code would, which panics on a clash. Then it prints the descriptor of
// messaging.proto. Each descriptor is a line of base64. compat/schema runs it.
package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/apogee/apogee/internal/door/grpc/pb"
)

func main() {
	input, err := io.ReadAll(os.Stdin)
	check(err)
	for line := range strings.FieldsSeq(string(input)) {
		register(line)
	}
	own, err := proto.Marshal(protodesc.ToFileDescriptorProto(pb.File_internal_door_grpc_pb_messaging_proto))
	check(err)
	fmt.Println(base64.StdEncoding.EncodeToString(own))
}

func register(line string) {
	raw, err := base64.StdEncoding.DecodeString(line)
	check(err)
	var description descriptorpb.FileDescriptorProto
	check(proto.Unmarshal(raw, &description))
	file, err := protodesc.NewFile(&description, protoregistry.GlobalFiles)
	check(err)
	check(protoregistry.GlobalFiles.RegisterFile(file))
	for i := range file.Messages().Len() {
		check(protoregistry.GlobalTypes.RegisterMessage(dynamicpb.NewMessageType(file.Messages().Get(i))))
	}
	for i := range file.Enums().Len() {
		check(protoregistry.GlobalTypes.RegisterEnum(dynamicpb.NewEnumType(file.Enums().Get(i))))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
