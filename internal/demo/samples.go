package demo

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
)

const sampleRows = 200

// A sample is one of the demo's tables.
type sample struct {
	warehouse, namespace, name string
	// convention says how the table's catalog labels columns.
	convention string
	schema     *iceberg.Schema
	properties iceberg.Properties
	row        func(id int, random *rand.Rand) map[string]any
}

func samples() []sample {
	text, date, long := iceberg.PrimitiveTypes.String, iceberg.PrimitiveTypes.Date, iceberg.PrimitiveTypes.Int64
	return []sample{{
		warehouse: "crm", namespace: "sales", name: "customers", convention: "labelled by table properties",
		schema: iceberg.NewSchema(0,
			iceberg.NestedField{ID: 1, Name: "id", Type: long},
			iceberg.NestedField{ID: 2, Name: "name", Type: text},
			iceberg.NestedField{ID: 3, Name: "email", Type: text},
			iceberg.NestedField{ID: 4, Name: "ssn", Type: text},
			iceberg.NestedField{ID: 5, Name: "born", Type: date},
			iceberg.NestedField{ID: 6, Name: "region", Type: text}),
		properties: iceberg.Properties{
			"label.column.name.pii": "name", "label.column.email.pii": "email",
			"label.column.ssn.pii": "ssn", "label.column.born.pii": "birth-date",
		},
		row: func(id int, random *rand.Rand) map[string]any {
			return map[string]any{
				"id": id, "name": syntheticName(id),
				"email": strings.ToLower(strings.ReplaceAll(syntheticName(id), " ", ".")) + "@example.org",
				// No real number has 00 as its middle group.
				"ssn":    fmt.Sprintf("9%02d-00-%04d", random.IntN(100), random.IntN(10_000)),
				"born":   dayAfter(1955, random.IntN(50*365)),
				"region": []string{"EU", "UK", "US"}[random.IntN(3)],
			}
		},
	}, {
		warehouse: "billing", namespace: "cards", name: "payments", convention: "labelled by column comments",
		schema: iceberg.NewSchema(0,
			iceberg.NestedField{ID: 1, Name: "id", Type: long},
			iceberg.NestedField{ID: 2, Name: "holder", Type: text, Doc: "Name on the card [data-class=person-name]"},
			iceberg.NestedField{ID: 3, Name: "card", Type: text, Doc: "Card number [data-class=pan]"},
			iceberg.NestedField{ID: 4, Name: "amount", Type: iceberg.DecimalTypeOf(9, 2)},
			iceberg.NestedField{ID: 5, Name: "paid", Type: date}),
		row: func(id int, random *rand.Rand) map[string]any {
			return map[string]any{
				"id": id, "holder": syntheticName(id),
				"card":   fmt.Sprintf("0000-%04d-%04d-%04d", random.IntN(10_000), random.IntN(10_000), random.IntN(10_000)),
				"amount": fmt.Sprintf("%d.%02d", 5+random.IntN(495), 11+random.IntN(9)),
				"paid":   dayAfter(2025, random.IntN(365)),
			}
		},
	}}
}

func syntheticName(id int) string {
	given := []string{"Amber", "Basil", "Clover", "Dune", "Ember", "Fern", "Garnet", "Hazel", "Iris", "Juniper", "Kestrel"}
	family := []string{"Example", "Sample", "Specimen", "Testcase", "Mockup", "Standin", "Dummy"}
	return given[(id-1)%len(given)] + " " + family[(id-1)%len(family)]
}

func dayAfter(year, days int) string {
	return time.Date(year, time.January, 1+days, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
}

// rows returns the same synthetic rows each time.
func (s sample) rows() []map[string]any {
	random := rand.New(rand.NewPCG(1, uint64(len(s.name))))
	rows := make([]map[string]any, sampleRows)
	for i := range rows {
		rows[i] = s.row(i+1, random)
	}
	return rows
}

func (s sample) identifier() []string { return []string{s.namespace, s.name} }

func (s sample) String() string { return s.warehouse + "." + s.namespace + "." + s.name }
