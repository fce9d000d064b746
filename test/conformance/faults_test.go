package conformance

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bergway/bergway/internal/cache/redistest"
	"github.com/bergway/bergway/test/gatewaytest"
	"github.com/bergway/bergway/test/standin"
)

var appendCount = flag.Int64("appends", 80, "how many appends must be acknowledged under faults")

const (
	faultSeed = 1
	// patience is the gateway's timeout, and so the length of a stall.
	patience = 400 * time.Millisecond
)

// A fault is a way to fail before or after the upstream has seen a request.
type fault struct {
	name   string
	answer standin.Interceptor
	after  bool
}

func allFaults() (faults []fault) {
	refusal := func(status int, header ...string) standin.Interceptor {
		body, _ := json.Marshal(map[string]any{"error": map[string]any{"message": "fault", "type": "Fault", "code": status}})
		return standin.Answer(status, string(body), header...)
	}
	cutShort := func(w http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
		standin.Answer(http.StatusOK, `{"metadata":{`, "Content-Length", "1000")(w, r, serve)
	}
	for _, f := range []fault{
		{name: "drop", answer: standin.Drop},
		{name: "reset", answer: standin.Reset},
		{name: "stall", answer: standin.Hang},
		{name: "half a reply", answer: cutShort},
		{name: "500", answer: refusal(500)},
		{name: "502", answer: standin.Answer(502, "<html>Bad Gateway</html>")},
		{name: "503", answer: refusal(503, "Retry-After", "0")},
		{name: "504", answer: refusal(504)},
	} {
		faults = append(faults, fault{f.name + " before applying", f.answer, false}, fault{f.name + " after applying", f.answer, true})
	}
	// A proxy that sends a commit again gets a conflict with that very commit.
	return append(faults, fault{"409 after applying", refusal(409), true})
}

// A faultProxy stands in front of the upstream, and knows what became of each commit.
type faultProxy struct {
	faults []fault
	// blinding also fails loads, the gateway's only way to learn an outcome.
	blinding bool

	mu        sync.Mutex
	random    *rand.Rand
	arrivals  map[int64]int
	lostReply map[int64]loss
	strikes   int
}

// A loss is the fate of a commit that landed, but whose reply was not delivered.
type loss struct {
	fault   string
	applied time.Time
}

// An attempt is a commit as its writer saw it.
type attempt struct {
	sent   time.Time
	status int
}

func (p *faultProxy) intercept(w http.ResponseWriter, r *standin.Request, serve func(http.ResponseWriter)) {
	var commit struct {
		Updates []struct {
			Snapshot snapshot `json:"snapshot"`
		} `json:"updates"`
	}
	isCommit := r.Operation == "updateTable" && json.Unmarshal(r.Body, &commit) == nil
	p.mu.Lock()
	f := p.faults[p.strikes%len(p.faults)]
	strikes := (isCommit || p.blinding && r.Operation == "loadTable" && !strings.HasPrefix(f.name, "409")) && p.random.IntN(3) == 0
	if isCommit {
		p.arrivals[commit.Updates[0].Snapshot.ID]++
	}
	if strikes {
		p.strikes++
	}
	p.mu.Unlock()
	if !strikes {
		serve(w)
		return
	}
	if f.after {
		swallowed := httptest.NewRecorder()
		if serve(swallowed); isCommit && swallowed.Code == http.StatusOK {
			p.mu.Lock()
			p.lostReply[commit.Updates[0].Snapshot.ID] = loss{f.name, time.Now()}
			p.mu.Unlock()
		}
	}
	f.answer(w, r, serve)
}

// appendTogether has writers append through the gateways until so many commits have been
// acknowledged. It returns every commit that was sent, by its snapshot.
func appendTogether(t *testing.T, gateways []*gatewaytest.Gateway, writers int, appends int64) map[int64]attempt {
	var mu sync.Mutex
	attempts := map[int64]attempt{}
	var ids, claimed atomic.Int64
	var running sync.WaitGroup
	deadline := time.Now().Add(5 * time.Minute)
	for w := range writers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(faultSeed, uint64(w)))
			for claimed.Add(1) <= appends {
				for status := 0; status != http.StatusOK; time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond) {
					if time.Now().After(deadline) {
						t.Errorf("writer %d gets nowhere; its last status was %d", w, status)
						return
					}
					base, err := load(gateways[random.IntN(len(gateways))], "t?snapshots=refs")
					if err != nil {
						continue
					}
					id, sent := ids.Add(1), time.Now()
					var body []byte
					status, body, err = send(gateways[random.IntN(len(gateways))], http.MethodPost, tables+"t", base.appendTo("t", id))
					if unknown := strings.Contains(string(body), "CommitStateUnknownException"); err != nil || unknown != (status == 500) {
						t.Errorf("commit %d: %d %.300s, %v", id, status, body, err)
					}
					mu.Lock()
					attempts[id] = attempt{sent, status}
					mu.Unlock()
				}
			}
		})
	}
	running.Wait()
	return attempts
}

func TestNoCommitIsLostOrDoubled(t *testing.T) {
	t.Run("commits fail", func(t *testing.T) { appendUnderFaults(t, *appendCount, false) })
	t.Run("loads fail too", func(t *testing.T) { appendUnderFaults(t, *appendCount/5, true) })
}

func appendUnderFaults(t *testing.T, appends int64, blinding bool) {
	t.Parallel()
	server := standin.Start(t, standin.Plain)
	upstream := server.Upstream().With("commit_timeout", patience.String())
	if blinding {
		upstream = upstream.With("timeout", patience.String())
	}
	config := configFor(upstream, server.Warehouse("u")) + "cache: {ttl: 1h, redis: {url: " + redistest.Start(t).URL() + "}}\n"
	gateways := []*gatewaytest.Gateway{
		gatewaytest.StartProcess(t, t.TempDir(), config).Gateway, gatewaytest.StartProcess(t, t.TempDir(), config).Gateway,
	}
	createTables(gateways[0], "t")
	proxy := &faultProxy{
		faults: allFaults(), blinding: blinding, random: rand.New(rand.NewPCG(faultSeed, 0)),
		arrivals: map[int64]int{}, lostReply: map[int64]loss{},
	}
	server.Intercept(proxy.intercept)
	attempts := appendTogether(t, gateways, 8, appends)
	server.Close()

	// The upstream's own table is the truth.
	landed := map[int64]int{}
	table, _ := server.Table("db.t")
	for _, id := range table.Snapshots {
		landed[id]++
	}
	counts := map[int]int64{}
	for id, a := range attempts {
		status := a.status
		// On a busy machine a commit can land after the gateway has stopped waiting and looked.
		lost, wasLost := proxy.lostReply[id]
		knowable := wasLost && !blinding && lost.applied.Before(a.sent.Add(patience))
		counts[status]++
		var wrong bool
		switch status {
		case http.StatusOK:
			wrong = landed[id] != 1
		case http.StatusInternalServerError:
			wrong = landed[id] > 1 || knowable
		default:
			wrong = landed[id] != 0 || status/100 != 4 && status != http.StatusServiceUnavailable
		}
		if wrong || proxy.arrivals[id] > 1 {
			t.Errorf("commit %d was answered %d, reached the upstream %d times and is in the table %d times (fault: %q)",
				id, status, proxy.arrivals[id], landed[id], lost.fault)
		}
	}
	t.Logf("answers by status: %v; %d commits landed and lost their reply", counts, len(proxy.lostReply))
	if counts[http.StatusOK] != appends || !blinding && (len(proxy.lostReply) == 0 || proxy.strikes < len(proxy.faults)) {
		t.Errorf("the run proves too little: %d faults struck", proxy.strikes)
	}
}
