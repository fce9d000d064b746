package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy/filter"
)

const (
	projectionsMember = "required-column-projections"
	filterMember      = "required-row-filter"
	maxJSONDepth      = 1000
)

// MarshalReadRestrictions writes the protocol's ReadRestrictions.
func MarshalReadRestrictions(r model.Restrictions) (json.RawMessage, error) {
	for _, m := range r.Masks {
		if actionOf(m.Action)&^keyedHash == 0 {
			return nil, fmt.Errorf("the protocol has no action %q", m.Action)
		}
	}
	out := []byte{'{'}
	if len(r.Masks) > 0 {
		out = append(out, `"`+projectionsMember+`":[`...)
		for _, m := range r.Masks {
			out = fmt.Appendf(out, `{"field-id":%d,"action":"%s"},`, m.FieldID, m.Action)
		}
		out[len(out)-1] = ']'
		if r.Filter != nil {
			out = append(out, ',')
		}
	}
	if r.Filter != nil {
		out = filter.AppendJSON(append(out, `"`+filterMember+`":`...), r.Filter)
	}
	return append(out, '}'), nil
}

// ParseReadRestrictions reads an upstream's ReadRestrictions. Whatever it does not wholly
// understand, or the protocol forbids, is a 502: the unknown part may be a restriction.
func ParseReadRestrictions(raw json.RawMessage, columns *model.Columns) (model.Restrictions, error) {
	r, err := parseRestrictions(raw, columns)
	if err != nil {
		return model.Restrictions{}, model.BadGateway("the upstream's read-restrictions cannot be applied: %v", err)
	}
	return r, nil
}

func parseRestrictions(raw json.RawMessage, columns *model.Columns) (r model.Restrictions, err error) {
	if len(raw) == 0 {
		return r, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	value, err := decodeStrictly(decoder, 0)
	if err != nil {
		return r, err
	}
	object, ok := value.(map[string]any)
	if _, end := decoder.Token(); !errors.Is(end, io.EOF) || !ok && value != nil {
		return r, errors.New("they are not one JSON object")
	}
	for name, member := range object {
		switch {
		case member == nil:
		case name == projectionsMember:
			r.Masks, err = parseProjections(member, columns)
		case name == filterMember:
			r.Filter, err = filter.Read(member, columns)
		default:
			err = fmt.Errorf("the member %.40q is not understood", name)
		}
		if err != nil {
			return r, err
		}
	}
	if r.Filter != nil && r.Filter.Op == model.True {
		r.Filter = nil
	}
	return r, nil
}

func parseProjections(member any, columns *model.Columns) ([]model.Mask, error) {
	list, ok := member.([]any)
	if !ok {
		return nil, errors.New(projectionsMember + " is not a list")
	}
	var masks []model.Mask
	for _, item := range list {
		object, _ := item.(map[string]any)
		name, _ := object["action"].(string)
		digits, _ := object["field-id"].(json.Number)
		id, err := strconv.Atoi(string(digits))
		action, field := actionOf(model.Action(name))&^keyedHash, columns.ByID[id]
		switch {
		case action == 0:
			return nil, fmt.Errorf("%.40q is not a known action", name)
		case err != nil || len(object) != 2:
			return nil, errors.New("a projection must have an action, a field-id and nothing else")
		case field == nil:
			return nil, fmt.Errorf("no schema has the field id %d", id)
		case action&fitting(field) == 0 || outermostKeyed(field) != nil:
			return nil, fmt.Errorf("%s cannot be applied to the column %q", name, field.Path)
		}
		masks = append(masks, model.Mask{FieldID: id, Action: model.Action(name)})
	}
	slices.SortFunc(masks, func(a, b model.Mask) int { return a.FieldID - b.FieldID })
	for i, m := range masks {
		field := columns.ByID[m.FieldID]
		if _, nested := MaskOf(model.Restrictions{Masks: masks}, field.Parent); nested || i > 0 && masks[i-1].FieldID == m.FieldID {
			return nil, fmt.Errorf("more than one projection covers the column %q", field.Path)
		}
	}
	return masks, nil
}

// decodeStrictly decodes one value. It refuses a repeated member, which could hide a restriction.
func decodeStrictly(d *json.Decoder, depth int) (any, error) {
	token, err := d.Token()
	if err != nil {
		return nil, errors.New("they are not valid JSON")
	}
	opening, ok := token.(json.Delim)
	if !ok {
		return token, nil
	}
	if depth >= maxJSONDepth {
		return nil, fmt.Errorf("they nest more than %d deep", maxJSONDepth)
	}
	items := []any{} // An object's names and values alternate.
	for d.More() {
		item, err := decodeStrictly(d, depth+1)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil {
		return nil, errors.New("they are not valid JSON")
	}
	if opening == '[' {
		return items, nil
	}
	object := make(map[string]any, len(items)/2)
	for pair := range slices.Chunk(items, 2) {
		name, _ := pair[0].(string)
		if _, repeated := object[name]; repeated {
			return nil, fmt.Errorf("the member %.40q is repeated", name)
		}
		object[name] = pair[1]
	}
	return object, nil
}
