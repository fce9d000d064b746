package planning

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"
)

const (
	typeNoSuchPlan = "NoSuchPlanIdException"
	typeNoSuchTask = "NoSuchPlanTaskException"

	// The planners other than a masked table, which is known by its id.
	byUpstream = "upstream"
	byGateway  = "gateway"

	sealPurpose = "plan/1"
	planLife    = 6 * time.Hour
	// A request of more bytes would make a plan's id too long for a URL.
	maxInline = 1024
)

// A ticket is what a plan's id or one of its plan tasks stands for.
type ticket struct {
	Nonce string `json:"n"`
	// Owner binds the ticket to one caller and one table.
	Owner   []byte `json:"o"`
	Planner string `json:"p"`
	Expires int64  `json:"x"`
	// Request is left out if it is large, and kept in the shared cache.
	Request *request `json:"r,omitempty"`
	// Upstream is the upstream's own id or plan task.
	Upstream string `json:"u,omitempty"`
	// Total is set in a plan task, whose page starts at the task First.
	First int `json:"f,omitempty"`
	Total int `json:"t,omitempty"`

	noted bool
}

func (c Call) owner() []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", c.Grant.Caller.Subject, c.Grant.Resource.Levels(), c.Grant.Table.UUID))
	return sum[:16]
}

func (c Call) newTicket(planner string) *ticket {
	return &ticket{Nonce: rand.Text(), Owner: c.owner(), Planner: planner, Expires: time.Now().Add(planLife).Unix()}
}

func (c Call) seal(ctx context.Context, tk *ticket) string {
	sealed := *tk
	if request, _ := json.Marshal(tk.Request); len(request) > maxInline { // it was decoded, so it encodes
		if !tk.noted {
			c.Service.Cache().Put(ctx, "plan/"+tk.Nonce, request, planLife)
		}
		tk.noted, sealed.Request = true, nil
	}
	plain, _ := json.Marshal(sealed)
	return c.Keys.Sealer(sealPurpose).Seal(plain)
}

// open returns the caller's ticket for the table, or nil.
func (c Call) open(ctx context.Context, text string) *ticket {
	tk := &ticket{}
	plain, err := c.Keys.Sealer(sealPurpose).Open(text)
	if err != nil || json.Unmarshal(plain, tk) != nil || string(tk.Owner) != string(c.owner()) || time.Now().Unix() >= tk.Expires {
		return nil
	}
	if tk.Request == nil && tk.Planner != byUpstream {
		request, _ := c.Service.Cache().Peek(ctx, "plan/"+tk.Nonce)
		if tk.noted = true; json.Unmarshal(request, &tk.Request) != nil {
			return nil
		}
	}
	return tk
}

func (c Call) markCancelled(ctx context.Context, tk *ticket) {
	c.Service.Cache().Put(ctx, "plan-cancelled/"+tk.Nonce, []byte{1}, time.Until(time.Unix(tk.Expires, 0)))
}

func (c Call) cancelled(ctx context.Context, tk *ticket) bool {
	_, found := c.Service.Cache().Peek(ctx, "plan-cancelled/"+tk.Nonce)
	return found
}
