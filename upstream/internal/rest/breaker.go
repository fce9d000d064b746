package rest

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/bergway/bergway/internal/model"
)

const (
	// breakerThreshold is how many calls in a row must find the server down.
	breakerThreshold = 10
	// breakerPause is how long calls then fail at once, before one is let through.
	breakerPause = 2 * time.Second
)

// errNoVerdict is reported for a call that ended before it could show anything of the server.
var errNoVerdict = errors.New("no verdict")

// A breaker spares a server that is down, and spares its callers the wait.
type breaker struct {
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
	outage  atomic.Pointer[model.Error]
}

func newBreaker(name string, logger *slog.Logger) *breaker {
	return &breaker{circuit: gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Name:        name,
		Timeout:     breakerPause,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= breakerThreshold },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNoVerdict) },
		OnStateChange: func(name string, from, to gobreaker.State) {
			switch {
			case from == gobreaker.StateClosed:
				logger.Warn("upstream is down, so calls to it fail at once", "upstream", name)
			case to == gobreaker.StateClosed:
				logger.Info("upstream is back", "upstream", name)
			}
		},
	})}
}

// note records what a call showed: an outage, or nil.
func (b *breaker) note(outage *model.Error) {
	if outage != nil {
		b.outage.Store(outage.Because(nil))
	} else if b.outage.Load() != nil {
		b.outage.Store(nil)
	}
}

func (b *breaker) health() error {
	if outage := b.outage.Load(); outage != nil {
		return outage
	}
	return nil
}
