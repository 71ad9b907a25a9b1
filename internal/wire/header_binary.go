package wire

// decodeBinary reads a binary header:
//
//	code (2) | language (1) | version (2) | opaque (4) | flag (4) | length (4) remark | length (4) fields
//	field: length (2) name | length (4) value
func (c *Command) decodeBinary(header []byte) error {
	in := cursor{rest: header}
	c.Code = Code(in.int16())
	c.Language = Language(in.uint8())
	c.Version = int32(in.int16())
	c.Opaque = in.int32()
	c.Flag = in.int32()
	c.Remark = in.bytes(int(in.int32()))
	fields := cursor{rest: in.bytes(int(in.int32()))}
	for len(fields.rest) > 0 {
		if len(c.Fields) == MaxFields {
			return errTooManyFields
		}
		name := fields.bytes(fields.int16())
		c.Fields = append(c.Fields, Field{name, fields.bytes(int(fields.int32()))})
	}
	if in.short || fields.short {
		return malformed("a length in the binary header runs past its end")
	}
	return nil
}
