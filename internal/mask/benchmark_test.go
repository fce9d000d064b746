package mask

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

// BenchmarkRewrite is for profiling. test/bench measures whole tables through a gateway.
func BenchmarkRewrite(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 1))
	fields := append(twoStrings(), optional(3, "amount", iceberg.Int64Type{}), optional(4, "score", iceberg.Float64Type{}))
	rows := make([]record, 200_000)
	for i := range rows {
		rows[i] = record{1: fmt.Sprint("city ", random.IntN(5000)), 2: fmt.Sprint(random.Int64N(1e16)), 3: random.Int64N(1000), 4: random.Float64()}
	}
	source := writeFile(b, fields, rows, parquet.WithCompression(compress.Codecs.Zstd))
	for _, c := range []struct {
		name string
		model.Restrictions
	}{
		{"copy", model.Restrictions{}},
		{"redact", masked(2, model.ShowLast4)},
		{"hash", masked(2, model.SHA256Global)},
		{"filter", model.Restrictions{Filter: comparison(model.Lt, fields[2], int64(500)).expr}},
	} {
		b.Run(c.name, func(b *testing.B) {
			rewriter := NewRewriter(64 << 20)
			job := Job{Source: bytes.NewReader(source), Schema: iceberg.NewSchema(0, fields...), Restrictions: c.Restrictions}
			b.SetBytes(int64(len(source)))
			for b.Loop() {
				_, err := rewriter.Rewrite(b.Context(), job, io.Discard)
				check(b, err)
			}
		})
	}
}
