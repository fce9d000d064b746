package yamlfile

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/bergway/bergway/internal/model"
)

// scalar decodes one value, and notes its text in place.
func (d *decoder) scalar(n *yaml.Node, v reflect.Value, s spot, place *Place) {
	if n.Style == 0 && strings.IndexAny(n.Value, "“”‘’") == 0 {
		d.problemf(s, `this value is in curly quotes, which YAML reads as text; use " or '`)
		return
	}
	text, err := d.expand(n.Value)
	if place.Written, place.Plain = n.Value, text; v.Type() == reflect.TypeFor[model.Secret]() {
		place.Written, place.Plain = "", model.Secret(text).String()
	}
	if err != nil {
		if place.Reported = true; d.opts.MayLack == nil || !d.opts.MayLack(s.pattern) {
			d.problemf(s, "%v", err)
		}
		return
	}
	if err := setScalar(v, text); err != nil {
		message := err.Error()
		if text != n.Value && text != "" { // a variable may hold a secret
			message = strings.NewReplacer(strconv.Quote(text), strconv.Quote(n.Value), text, n.Value).Replace(message)
		}
		d.problemf(s, "%s", message)
	}
}

func setScalar(v reflect.Value, text string) (err error) {
	trimmed := strings.TrimSpace(text)
	switch target := v.Addr().Interface().(type) {
	case *time.Duration:
		*target, err = parseDuration(trimmed)
		return err
	case *time.Time:
		*target, err = parseTime(trimmed)
		return err
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	}
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		switch strings.ToLower(trimmed) {
		case "true", "yes", "on":
			v.SetBool(true)
		case "false", "no", "off":
			v.SetBool(false)
		default:
			return errors.New("must be true or false")
		}
	case v.CanInt():
		number, err := strconv.ParseInt(strings.TrimSuffix(trimmed, ".0"), 10, v.Type().Bits())
		if err != nil {
			return errors.New("must be a whole number")
		}
		v.SetInt(number)
	case v.CanFloat():
		number, err := strconv.ParseFloat(trimmed, v.Type().Bits())
		if err != nil {
			return errors.New("must be a number")
		}
		v.SetFloat(number)
	default:
		return fmt.Errorf("a %s cannot be read from YAML", v.Type())
	}
	return nil
}

// parseDuration reads Go's durations, with days in front. None is negative.
func parseDuration(text string) (time.Duration, error) {
	invalid := errors.New("must be a duration with a unit, such as 500ms, 30s, 10m, 2h or 7d")
	text = strings.ReplaceAll(text, " ", "")
	var total time.Duration
	if days, rest, ok := strings.Cut(text, "d"); ok {
		hours, err := time.ParseDuration(days + "h")
		if err != nil || strings.Trim(days, "0123456789.") != "" || hours > math.MaxInt64/24 {
			return 0, invalid
		}
		if total, text = 24*hours, rest; rest == "" {
			return total, nil
		}
	}
	rest, err := time.ParseDuration(text)
	if err != nil || rest < 0 || total+rest < 0 {
		return 0, invalid
	}
	return total + rest, nil
}

func parseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02T15:04:05"} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, errors.New("must be a date such as 2027-03-31, or a time such as 2027-03-31T12:00:00Z")
}
