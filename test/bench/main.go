// Command bench puts the same simulated fleet on this hub and on a stock Open
// Cluster Management hub, and prints what each spends on it. It needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/multicluster-controlplane/controlplane/pkg/logging"
)

// settings are the flags of one invocation.
type settings struct {
	ours, stock     hubSpec
	sizes           []int
	phases          []phase
	runs            int
	idle, hold      time.Duration
	timeout         time.Duration
	binary, kubectl string
	profiles, out   string
}

func main() {
	log.SetFlags(log.Ltime)
	logging.Setup(os.Stderr, 0)
	// The fleet shares the cores with the hub: spend memory rather than CPU.
	debug.SetGCPercent(200)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)

	s, err := parseFlags(os.Args[1:])
	if err == nil {
		err = s.benchmark(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (*settings, error) {
	s := &settings{ours: hubSpec{name: "ours"}, stock: hubSpec{name: "stock"}}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	sizes := flags.String("clusters", "1000", "Size of the fleet; several, with commas, give a report each")
	phases := flags.String("phases", "standard", "Phases to run, with commas: standard, all, or any of "+strings.Join(phaseNames(allPhases()), ", "))
	flags.IntVar(&s.runs, "runs", 3, "Runs of our hub, whose median is reported; a stock or an already running hub gets one")
	flags.DurationVar(&s.idle, "idle", time.Minute, "Length of the idle phase")
	flags.DurationVar(&s.hold, "hold", 10*time.Minute, "Length of the hold phase")
	flags.DurationVar(&s.timeout, "timeout", 20*time.Minute, "Limit on each wait and each command")
	flags.StringVar(&s.binary, "binary", "bin/controlplane", "Our program, which is also the hub unless -ours-kubeconfig is given")
	flags.StringVar(&s.kubectl, "kubectl", "kubectl", "The kubectl of the commands phase")
	flags.StringVar(&s.profiles, "profiles", "", "Directory for CPU and heap profiles of our hub's first run, by phase")
	flags.StringVar(&s.out, "out", "", "File that gets a copy of the report, which is Markdown")
	serverFlags := flags.String("server-flags", "", "More flags for the server that -binary runs")
	s.ours.addFlags(flags)
	s.stock.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 || s.runs < 1 || min(s.idle, s.hold, s.timeout) <= 0 {
		return nil, errors.New("bench takes flags only, and counts and durations above zero; see -help")
	}

	for text := range strings.SplitSeq(*sizes, ",") {
		size, err := strconv.Atoi(text)
		if err != nil || size < 1 {
			return nil, fmt.Errorf("-clusters: %q is not a number of clusters", text)
		}
		s.sizes = append(s.sizes, size)
	}
	var err error
	if s.phases, err = selectPhases(*phases); err != nil {
		return nil, err
	}
	if !s.ours.given() {
		extra := strings.Fields(*serverFlags)
		if s.profiles != "" {
			extra = append(extra, "--profiling")
		}
		if s.ours, err = localHub(s.binary, extra); err != nil {
			return nil, err
		}
	}
	return s, errors.Join(s.ours.validate(), s.stock.validate())
}

// benchmark reports what it has measured even if a run fails.
func (s *settings) benchmark(ctx context.Context) error {
	out := io.Writer(os.Stdout)
	if s.out != "" {
		file, err := os.Create(s.out)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		out = io.MultiWriter(out, file)
	}
	for _, size := range s.sizes {
		r := report{clusters: size}
		err := s.compare(ctx, &r)
		if len(r.ours[0]) > 0 {
			_, printErr := io.WriteString(out, r.String())
			err = errors.Join(err, printErr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compare runs one hub at a time, so that neither takes CPU from the other.
func (s *settings) compare(ctx context.Context, r *report) (err error) {
	for i := range s.runs {
		profiles := s.profiles
		if i > 0 {
			profiles = ""
		}
		measured, err := s.runOnce(ctx, s.ours, r.clusters, profiles)
		r.ours = append(r.ours, measured)
		if err != nil {
			return err
		}
		if s.ours.start == "" {
			break
		}
	}
	if s.stock.given() {
		r.stock, err = s.runOnce(ctx, s.stock, r.clusters, "")
	}
	return err
}
