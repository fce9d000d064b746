// Package rawjson edits JSON objects without decoding their values, so that unknown
// members and 64-bit numbers pass through byte for byte.
package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// A Member is one name and its undecoded value.
type Member struct {
	Name  string
	Value json.RawMessage
}

// An Object is a JSON object's members, in their order.
type Object []Member

// Parse splits a JSON object. The values are parts of data. A repeated name at any
// depth is an error.
func Parse(data []byte) (Object, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowInvalidUTF8(true))
	if token, err := decoder.ReadToken(); err != nil {
		return nil, err
	} else if token.Kind() != '{' {
		return nil, errors.New("not a JSON object")
	}
	var object Object
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		end := int(decoder.InputOffset())
		object = append(object, Member{Name: name, Value: data[end-len(value) : end : end]})
	}
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the JSON object")
	}
	return object, nil
}

// Get returns the value of a member, or nil.
func (o Object) Get(name string) json.RawMessage {
	for _, member := range o {
		if member.Name == name {
			return member.Value
		}
	}
	return nil
}

// Without returns a copy that lacks the named members.
func (o Object) Without(names ...string) Object {
	return slices.DeleteFunc(slices.Clone(o), func(m Member) bool { return slices.Contains(names, m.Name) })
}

// With returns a copy whose last member is name, with the given JSON as its value.
func (o Object) With(name string, value json.RawMessage) Object {
	return append(o.Without(name), Member{Name: name, Value: value})
}

// Bytes returns the object as JSON.
func (o Object) Bytes() []byte {
	size := 2
	for _, member := range o {
		size += len(member.Name) + len(member.Value) + 4
	}
	return append(o.AppendMembers(append(make([]byte, 0, size), '{')), '}')
}

// AppendMembers appends the members, separated by commas, without braces.
func (o Object) AppendMembers(data []byte) []byte {
	for i, member := range o {
		if i > 0 {
			data = append(data, ',')
		}
		data, _ = jsontext.AppendQuote(data, member.Name) // invalid UTF-8 is replaced
		data = append(append(data, ':'), member.Value...)
	}
	return data
}

// Of encodes a value that cannot fail to encode: strings, numbers, valid raw JSON, and
// maps, slices and structs of those.
func Of(value any) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
