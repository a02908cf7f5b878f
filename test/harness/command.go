package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Command describes a program to run to its end or in the background.
type Command struct {
	Path string
	Args []string
	// Env is added to an environment of PATH and a private HOME alone, so that
	// the developer's kubeconfig and proxy never take part.
	Env   []string
	Dir   string
	Stdin string
	// Timeout limits Run. The default is the package's Timeout.
	Timeout time.Duration
}

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
	command        string
}

// CLI returns a command of the controlplane binary that has no kubeconfig.
func CLI(t testing.TB, args ...string) Command {
	t.Helper()
	return Command{Path: Binary(t), Args: args}
}

// WithStdin returns the command with the given input.
func (c Command) WithStdin(input string) Command {
	c.Stdin = input
	return c
}

// Run waits for the command to end. Any exit code is a result; a command that
// cannot start or that hangs fails the test.
func (c Command) Run(t testing.TB) Result {
	t.Helper()
	// Not the test's context: that is over by the time cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.Timeout, Timeout))
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := c.prepare(ctx)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	result := Result{
		Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode(),
		command: filepath.Base(c.Path) + " " + strings.Join(c.Args, " "),
	}
	if ctx.Err() != nil {
		t.Fatalf("timed out: %s", result)
	}
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatalf("%s: %v", result.command, err)
	}
	return result
}

func (c Command) prepare(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Dir = c.Dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + run.dir, "TMPDIR=" + run.dir}, c.Env...)
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: run.group}
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// String shows the command, its exit code and its output.
func (r Result) String() string {
	return fmt.Sprintf("%s: exit code %d\n%s%s", r.command, r.ExitCode, r.Stdout, r.Stderr)
}

// Err is nil if the command succeeded.
func (r Result) Err() error {
	if r.ExitCode != 0 {
		return errors.New(r.String())
	}
	return nil
}

// OK requires success, and returns standard output without surrounding space.
func (r Result) OK(t testing.TB) string {
	t.Helper()
	Must(t, r.Err())
	return strings.TrimSpace(r.Stdout)
}

// Fails requires a non-zero exit code, and every phrase on standard error.
func (r Result) Fails(t testing.TB, phrases ...string) {
	t.Helper()
	if r.ExitCode == 0 {
		t.Fatalf("want a failure: %s", r)
	}
	if err := Contains(r.Stderr, phrases...); err != nil {
		t.Fatalf("%s: %v", r.command, err)
	}
}

// Contains is nil if text holds every phrase.
func Contains(text string, phrases ...string) error {
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			return fmt.Errorf("%q is missing from:\n%s", phrase, tail(text))
		}
	}
	return nil
}

func tail(text string) string {
	const most = 60
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-most):], "\n")
}
