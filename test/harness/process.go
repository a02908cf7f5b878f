package harness

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Process is a program in the background. It can be started again after it
// ended; changes to its Command count from then on.
type Process struct {
	Command
	name    string
	logPath string
	// logStart is where the output of the latest start begins.
	logStart int
	cmd      *exec.Cmd
	done     chan struct{}
}

// Start runs the command in the background until the test ends. The name heads
// its log if the test fails.
func (c Command) Start(t testing.TB, name string) *Process {
	t.Helper()
	p := newProcess(t, name, c)
	t.Cleanup(p.kill)
	p.Start(t)
	return p
}

func newProcess(t testing.TB, name string, c Command) *Process {
	t.Helper()
	p := &Process{Command: c, name: name, logPath: filepath.Join(runDir(t, "log"), "output")}
	p.logOnFailure(t)
	return p
}

// logOnFailure prints what the process writes from now on if t fails.
func (p *Process) logOnFailure(t testing.TB) {
	from := len(p.allLogs())
	t.Cleanup(func() {
		if output := p.allLogs()[from:]; t.Failed() && output != "" {
			t.Logf("log of %s:\n%s", p.name, tail(output))
		}
	})
}

// Start starts a process that is not running.
func (p *Process) Start(t testing.TB) {
	t.Helper()
	if p.Running() {
		t.Fatalf("%s is already running", p.name)
	}
	output, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Must(t, err)
	defer func() { _ = output.Close() }()
	p.logStart = len(p.allLogs())

	cmd, done := p.prepare(context.Background()), make(chan struct{})
	cmd.Stdout, cmd.Stderr = output, output
	Must(t, cmd.Start())
	p.cmd, p.done = cmd, done
	go func() {
		_ = cmd.Wait()
		close(done)
	}()
}

// Running reports whether the process has started and not yet ended.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the process ID of the latest start.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal and does not wait.
func (p *Process) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		t.Fatalf("signal %s: %v", p.name, err)
	}
}

// Stop sends SIGTERM and requires exit code 0.
func (p *Process) Stop(t testing.TB) {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	if code := p.Wait(t); code != 0 {
		t.Fatalf("%s answered SIGTERM with exit code %d", p.name, code)
	}
}

// Kill ends the process as a crash would.
func (p *Process) Kill(t testing.TB) {
	t.Helper()
	p.Signal(t, syscall.SIGKILL)
	p.Wait(t)
}

func (p *Process) kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill()
		<-p.done
	}
}

// Restart stops the process and starts it again.
func (p *Process) Restart(t testing.TB) {
	t.Helper()
	p.Stop(t)
	p.Start(t)
}

// Wait returns the exit code once the process has ended: -1 after a signal.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(Timeout):
		t.Fatalf("%s still runs after %s", p.name, Timeout)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Logs returns both output streams since the latest start.
func (p *Process) Logs() string { return p.allLogs()[p.logStart:] }

func (p *Process) allLogs() string {
	output, _ := os.ReadFile(p.logPath)
	return string(output)
}

// WaitLog waits until the output of the latest start holds every phrase.
func (p *Process) WaitLog(t testing.TB, phrases ...string) {
	t.Helper()
	p.Await(t, "the log of "+p.name, func() error { return Contains(p.Logs(), phrases...) })
}

// Await is Eventually, but gives up as soon as the process has ended.
func (p *Process) Await(t testing.TB, what string, check func() error) {
	t.Helper()
	Eventually(t, what, func() error {
		ended := !p.Running()
		err := check()
		if err != nil && ended {
			t.Fatalf("%s ended (%s) during the wait for %s: %v", p.name, p.cmd.ProcessState, what, err)
		}
		return err
	})
}
