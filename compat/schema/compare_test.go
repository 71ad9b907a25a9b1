package schema

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// A comparison pairs types by where they are used, since ours have names of their own.
type comparison struct {
	differences []string
	paired      map[[2]protoreflect.FullName]bool
	reached     map[protoreflect.FullName]bool
}

// compare finds whatever in our service is not in theirs. They may have more.
func compare(ours, theirs protoreflect.ServiceDescriptor) *comparison {
	c := &comparison{paired: map[[2]protoreflect.FullName]bool{}, reached: map[protoreflect.FullName]bool{}}
	for i := range ours.Methods().Len() {
		own := ours.Methods().Get(i)
		other := theirs.Methods().ByName(own.Name())
		if other == nil {
			c.differ(own, "there is no such RPC")
			continue
		} else if own.IsStreamingClient() != other.IsStreamingClient() || own.IsStreamingServer() != other.IsStreamingServer() {
			c.differ(own, "it streams differently")
		}
		c.messages(own.Input(), other.Input())
		c.messages(own.Output(), other.Output())
	}
	return c
}

func (c *comparison) differ(at protoreflect.Descriptor, format string, args ...any) {
	c.differences = append(c.differences, fmt.Sprintf("%s: ", at.FullName())+fmt.Sprintf(format, args...))
}

// pair reports whether two types have yet to be compared.
func (c *comparison) pair(ours, theirs protoreflect.Descriptor) bool {
	key := [2]protoreflect.FullName{ours.FullName(), theirs.FullName()}
	first := !c.paired[key]
	c.paired[key], c.reached[ours.FullName()] = true, true
	return first
}

func (c *comparison) messages(ours, theirs protoreflect.MessageDescriptor) {
	if !c.pair(ours, theirs) {
		return
	}
	for i := range ours.Fields().Len() {
		own := ours.Fields().Get(i)
		switch other := theirs.Fields().ByNumber(own.Number()); {
		case other == nil:
			c.differ(own, "%s has no field %d", theirs.FullName(), own.Number())
		case shape(own) != shape(other):
			c.differ(own, "it is %q, but %s has %q", shape(own), theirs.FullName(), shape(other))
		case own.Message() != nil:
			c.messages(own.Message(), other.Message())
		case own.Enum() != nil:
			c.enums(own.Enum(), other.Enum())
		}
	}
}

// shape leaves out the word optional on a message, where it changes nothing.
func shape(f protoreflect.FieldDescriptor) string {
	label := "plain"
	switch oneof := f.ContainingOneof(); {
	case oneof != nil && !oneof.IsSynthetic():
		label = "oneof " + string(oneof.Name())
	case f.IsMap():
		label = "map"
	case f.IsList():
		label = "repeated"
	case f.HasPresence():
		label = "optional"
	}
	return fmt.Sprint(label, " ", f.Kind(), " ", f.Name())
}

func (c *comparison) enums(ours, theirs protoreflect.EnumDescriptor) {
	if !c.pair(ours, theirs) {
		return
	}
	for i := range ours.Values().Len() {
		own := ours.Values().Get(i)
		if other := theirs.Values().ByName(own.Name()); other == nil || other.Number() != own.Number() {
			c.differ(own, "%s has no %s = %d", theirs.FullName(), own.Name(), own.Number())
		}
	}
}

// unreached lists the file's types that the comparison never came to.
func (c *comparison) unreached(file protoreflect.FileDescriptor) (names []protoreflect.FullName) {
	for i := range file.Messages().Len() {
		names = append(names, file.Messages().Get(i).FullName())
	}
	for i := range file.Enums().Len() {
		names = append(names, file.Enums().Get(i).FullName())
	}
	return slices.DeleteFunc(names, func(name protoreflect.FullName) bool { return c.reached[name] })
}
