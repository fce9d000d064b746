package masked

import (
	"bytes"
	"encoding/gob"
	"math/big"
	"testing"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/scan"
)

func TestAnOrderNamesTheSameRewriteOnArrival(t *testing.T) {
	v, ver := &view{setup: &setup{}}, &version{}
	deletes := []*scan.File{{Path: "vector", Size: 9, Offset: new(int64(4))}, {Path: "equality", EqualityIDs: []int{1, 2}}}
	for _, partition := range []map[int]scan.Value{
		nil, {}, {1: nil}, {1: false, 2: int64(0), 3: 0.0, 4: "", 5: new(big.Int)}, {1: true, 2: "\xff", 3: big.NewInt(-7)},
	} {
		sent := v.newRewrite(ver, scan.Task{Data: &scan.File{Path: "data", Size: 5, SpecID: 1, Partition: partition}, Deletes: deletes})
		var wire bytes.Buffer
		var received order
		if err := gob.NewEncoder(&wire).Encode(newOrder(sent, &model.Caller{}, model.Resource{})); err != nil {
			t.Fatal(err)
		}
		if err := gob.NewDecoder(&wire).Decode(&received); err != nil {
			t.Fatal(err)
		}
		if task := received.task(); v.newRewrite(ver, task).key != sent.key {
			t.Errorf("the partition %#v arrived as %#v, with deletes %v", partition, task.Data.Partition, task.Deletes)
		}
	}
}
