package policy

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/bergway/bergway/internal/model"
)

// actions is a set of actions. Masks are combined as a set, never pair by pair, so that
// their order cannot matter.
type actions uint16

const (
	maskAlphanum actions = 1 << iota
	showFirst4
	showLast4
	truncateToYear
	truncateToMonth
	sha256Global
	sha256QueryLocal
	keyedHash
	replaceWithNull
	maskToFixedValue

	textActions = maskAlphanum | showFirst4 | showLast4
	dateActions = truncateToYear | truncateToMonth
	hashActions = sha256Global | sha256QueryLocal | keyedHash
)

// actionNames lists the actions in the order of their bits.
func actionNames() [10]model.Action {
	return [...]model.Action{
		model.MaskAlphanum, model.ShowFirst4, model.ShowLast4, model.TruncateToYear, model.TruncateToMonth,
		model.SHA256Global, model.SHA256QueryLocal, model.KeyedHash, model.ReplaceWithNull, model.MaskToFixedValue,
	}
}

func (set actions) first() model.Action { return actionNames()[bits.TrailingZeros16(uint16(set))] }

// actionOf returns 0 for an unknown action.
func actionOf(action model.Action) actions {
	for i, name := range actionNames() {
		if name == action {
			return 1 << i
		}
	}
	return 0
}

// fitting returns the actions that can be applied to a field.
func fitting(f *model.Field) actions {
	var set actions
	switch f.Type {
	case "string":
		set = textActions | hashActions
	case "int", "long", "binary":
		set = hashActions
	case "date", "timestamp", "timestamptz", "timestamp_ns", "timestamptz_ns":
		set = dateActions
	}
	if !f.Required {
		set |= replaceWithNull
	}
	if set&^replaceWithNull != 0 || hasFixedValue(f) {
		set |= maskToFixedValue
	}
	return set
}

func hasFixedValue(f *model.Field) bool {
	switch f.Type {
	case "boolean", "int", "long", "float", "double", "string", "uuid", "binary", "variant", "list", "map",
		"date", "time", "timestamp", "timestamptz", "timestamp_ns", "timestamptz_ns":
		return true
	case "struct":
		return !slices.ContainsFunc(f.Children, func(child *model.Field) bool { return !hasFixedValue(child) })
	}
	return strings.HasPrefix(f.Type, "decimal") || strings.HasPrefix(f.Type, "fixed")
}

// combine returns the one action that reveals no more than any of set, if f can take one.
func combine(f *model.Field, set actions) (model.Action, bool) {
	switch {
	case set&^fitting(f) != 0:
	case set&(set-1) == 0:
		return set.first(), true
	case set&^textActions == 0:
		return model.MaskAlphanum, true
	case set == dateActions:
		return model.TruncateToYear, true
	case set == sha256Global|sha256QueryLocal:
		return model.SHA256QueryLocal, true
	}
	return hide(f)
}

// hide returns the action that reveals nothing of f, if f can take one.
func hide(f *model.Field) (model.Action, bool) {
	if !f.Required {
		return model.ReplaceWithNull, true
	}
	return model.MaskToFixedValue, hasFixedValue(f)
}

// outermostKeyed returns the outermost map whose key is f or holds it, or else nil.
func outermostKeyed(f *model.Field) (keyed *model.Field) {
	for ; f != nil; f = f.Parent {
		if f.Role == model.MapKey {
			keyed = f.Parent
		}
	}
	return keyed
}

// resolveMasks turns the actions wanted for each field id into masks that the protocol
// allows. A field that cannot take a mask itself has what holds it hidden. It changes wanted.
func resolveMasks(columns *model.Columns, wanted map[int]actions) ([]model.Mask, error) {
	masks := make([]model.Mask, 0, len(wanted))
	unplaced := len(wanted)
	for _, f := range slices.Backward(columns.All) { // children before their parents
		set := wanted[f.ID]
		if set == 0 {
			continue
		}
		unplaced--
		holder := outermostKeyed(f)
		if holder == nil {
			if action, ok := combine(f, set); ok {
				masks = append(masks, model.Mask{FieldID: f.ID, Action: action})
				continue
			}
			if holder = f.Parent; holder == nil {
				return nil, fmt.Errorf("the column %q cannot be masked: it is required, and its type has no fixed value", f.Path)
			}
		}
		if wanted[holder.ID] == 0 {
			unplaced++
		}
		wanted[holder.ID] |= replaceWithNull
	}
	if unplaced != 0 {
		return nil, fmt.Errorf("%d masks name fields that no schema has", unplaced)
	}
	masks = slices.DeleteFunc(masks, func(m model.Mask) bool {
		for f := columns.ByID[m.FieldID].Parent; f != nil; f = f.Parent {
			if wanted[f.ID] != 0 {
				return true
			}
		}
		return false
	})
	if len(masks) == 0 {
		return nil, nil
	}
	slices.Reverse(masks) // nearly sorted
	slices.SortFunc(masks, func(a, b model.Mask) int { return a.FieldID - b.FieldID })
	return masks, nil
}

func searchMasks(masks []model.Mask, fieldID int) (int, bool) {
	return slices.BinarySearchFunc(masks, fieldID, func(m model.Mask, id int) int { return m.FieldID - id })
}

// MaskOf returns the mask on a field, or on the field that holds it.
func MaskOf(r model.Restrictions, f *model.Field) (model.Mask, bool) {
	for ; f != nil; f = f.Parent {
		if i, ok := searchMasks(r.Masks, f.ID); ok {
			return r.Masks[i], true
		}
	}
	return model.Mask{}, false
}
