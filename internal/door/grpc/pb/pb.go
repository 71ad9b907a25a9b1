// Package pb is the messages of the gRPC door, generated from the .proto files beside it.
package pb

//go:generate go build -o protoc-gen-go google.golang.org/protobuf/cmd/protoc-gen-go
//go:generate protoc --plugin=./protoc-gen-go -I ../../../.. --go_out=../../../.. --go_opt=paths=source_relative internal/door/grpc/pb/messaging.proto internal/door/grpc/pb/leader.proto
//go:generate rm protoc-gen-go
