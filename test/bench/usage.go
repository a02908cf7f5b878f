package main

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// cpu returns the seconds that the hub's processes have spent so far.
func (h *hub) cpu() (seconds float64, err error) {
	err = h.eachProcess(func(process procfs.Proc) error {
		stat, err := process.Stat()
		seconds += stat.CPUTime()
		return err
	})
	return seconds, err
}

// addMemory adds the memory of the hub's processes to a measurement.
func (h *hub) addMemory(values map[metric]float64) error {
	return h.eachProcess(func(process procfs.Proc) error {
		memory, err := process.ProcSMapsRollup()
		if err != nil {
			return err
		}
		status, err := process.NewStatus()
		values[rss] += float64(memory.Rss)
		values[pss] += float64(memory.Pss)
		values[anonymous] += float64(memory.Anonymous)
		values[peak] += float64(max(status.VmHWM, memory.Rss))
		return err
	})
}

func (h *hub) eachProcess(read func(procfs.Proc) error) error {
	pids, err := h.processes()
	if err != nil {
		return err
	}
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err == nil {
			err = read(process)
		}
		if err != nil {
			return fmt.Errorf("read the hub's process %d: %w", pid, err)
		}
	}
	return nil
}

const (
	settleWindow = 500 * time.Millisecond
	settleLimit  = time.Minute
	// quietCores is above what a stock hub spends on an idle fleet of 1,000.
	quietCores = 0.4
)

// settle waits for the work that trails a phase, and returns the hub's CPU time
// at the moment that it fell quiet.
func (h *hub) settle(ctx context.Context) (float64, error) {
	before, err := h.cpu()
	for end := time.Now().Add(settleLimit); err == nil && time.Now().Before(end); {
		if err := pause(ctx, settleWindow); err != nil {
			return 0, err
		}
		var after float64
		if after, err = h.cpu(); after-before < quietCores*settleWindow.Seconds() {
			break
		}
		before = after
	}
	return before, err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
