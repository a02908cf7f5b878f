package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// dirPlaceholder stands for a directory that is empty at the start of each run.
const dirPlaceholder = "{dir}"

// hubSpec says how to reach a hub, and maybe how to start and stop it.
type hubSpec struct {
	name                  string
	kubeconfig, bootstrap string
	pids                  string
	start, stop           string
}

func (s *hubSpec) addFlags(flags *flag.FlagSet) {
	flags.StringVar(&s.kubeconfig, s.name+"-kubeconfig", "", "Administrator's kubeconfig; "+dirPlaceholder+", here and in the other -"+s.name+" flags, is a fresh directory")
	flags.StringVar(&s.bootstrap, s.name+"-bootstrap-kubeconfig", "", "Credential whose clusters the hub approves by itself; a stock hub needs it")
	flags.StringVar(&s.pids, s.name+"-pids", "", "The hub's process ids, with commas, or a file that lists them")
	flags.StringVar(&s.start, s.name+"-start", "", "Shell command that starts the hub and returns; with no stop command, one that becomes the hub (exec)")
	flags.StringVar(&s.stop, s.name+"-stop", "", "Shell command that stops the hub and keeps its data")
}

func (s hubSpec) given() bool { return s != hubSpec{name: s.name} }

// foreground tells whether the start command's own process is the hub.
func (s hubSpec) foreground() bool { return s.start != "" && s.stop == "" }

func (s hubSpec) validate() error {
	switch {
	case !s.given():
		return nil
	case s.kubeconfig == "":
		return fmt.Errorf("-%s-kubeconfig is missing", s.name)
	case s.pids == "" && !s.foreground():
		return fmt.Errorf("-%s-pids is missing: CPU and memory are read from the hub's processes", s.name)
	case s.stop != "" && s.start == "":
		return fmt.Errorf("-%[1]s-stop needs -%[1]s-start", s.name)
	case s.name == "stock" && s.bootstrap == "":
		return errors.New("-stock-bootstrap-kubeconfig is missing: both hubs must approve clusters by themselves")
	}
	return nil
}

// localHub describes our own server on a free port.
func localHub(binary string, flags []string) (hubSpec, error) {
	if _, err := exec.LookPath(binary); err != nil {
		return hubSpec{}, fmt.Errorf("-binary: %w; run 'make build'", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return hubSpec{}, err
	}
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	command := "exec"
	for _, word := range append([]string{binary, "server", "--data-dir", dirPlaceholder, "--bind-address", "127.0.0.1", "--port", port}, flags...) {
		command += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return hubSpec{name: "ours", kubeconfig: dirPlaceholder + "/admin.kubeconfig", start: command}, listener.Close()
}

// hub is the hub of one run.
type hub struct {
	hubSpec
	// scratch holds the hub's directory, its log, and the files of the phases.
	scratch string

	starter *exec.Cmd
	// exited is closed when the start command has ended, with exitErr.
	exited  chan struct{}
	exitErr error
}

func newHub(spec hubSpec) (*hub, error) {
	scratch, err := os.MkdirTemp("", "bench-")
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(scratch, "hub")
	for _, field := range []*string{&spec.kubeconfig, &spec.bootstrap, &spec.pids, &spec.start, &spec.stop} {
		*field = strings.ReplaceAll(*field, dirPlaceholder, dir)
	}
	return &hub{hubSpec: spec, scratch: scratch}, os.Mkdir(dir, 0o700)
}

func (h *hub) logPath() string { return filepath.Join(h.scratch, "hub.log") }

func (h *hub) spawn(ctx context.Context, command string) (*exec.Cmd, error) {
	logFile, err := os.OpenFile(h.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = logFile.Close() }()
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Stdout, cmd.Stderr = logFile, logFile
	// Ctrl-C is for the benchmark, which then stops the hub in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, cmd.Start()
}

// launch runs the start command, and does not wait for it.
func (h *hub) launch() error {
	cmd, err := h.spawn(context.Background(), h.start)
	if err != nil {
		return fmt.Errorf("start the hub: %w", err)
	}
	h.starter, h.exited = cmd, make(chan struct{})
	go func() {
		h.exitErr = cmd.Wait()
		close(h.exited)
	}()
	return nil
}

// starting reports whether a start command that will return is still at work. It
// fails if that command did, or if the hub itself has ended.
func (h *hub) starting() (bool, error) {
	select {
	case <-h.exited:
		if h.exitErr != nil || h.foreground() {
			return false, fmt.Errorf("the start command has ended with %v", h.starter.ProcessState)
		}
		return false, nil
	default:
		return h.starter != nil && !h.foreground(), nil
	}
}

// halt stops a hub that launch started.
func (h *hub) halt() error {
	starter := h.starter
	if starter == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	select {
	case <-h.exited:
	default:
		_ = syscall.Kill(-starter.Process.Pid, syscall.SIGTERM)
		select {
		case <-h.exited:
		case <-ctx.Done():
			_ = syscall.Kill(-starter.Process.Pid, syscall.SIGKILL)
			<-h.exited
		}
	}
	h.starter, h.exited = nil, nil
	if h.stop == "" {
		return nil
	}
	cmd, err := h.spawn(ctx, h.stop)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("stop the hub: %w", err)
	}
	return nil
}

func (h *hub) processes() ([]int, error) {
	if h.pids == "" {
		return []int{h.starter.Process.Pid}, nil
	}
	list := h.pids
	if strings.Trim(list, "0123456789,") != "" {
		content, err := os.ReadFile(list)
		if err != nil {
			return nil, fmt.Errorf("-%s-pids: %w", h.name, err)
		}
		list = string(content)
	}
	var pids []int
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		pid, err := strconv.Atoi(text)
		if err != nil {
			return nil, fmt.Errorf("-%s-pids: %w", h.name, err)
		}
		pids = append(pids, pid)
	}
	if len(pids) == 0 {
		return nil, fmt.Errorf("-%s-pids lists no process", h.name)
	}
	return pids, nil
}

var errNotLoopback = errors.New("the benchmark loads only a hub on a loopback address")

func loadConfig(path string) (*rest.Config, error) {
	file, err := clientcmd.LoadFromFile(path)
	if err == nil {
		err = clientcmd.ResolveLocalPaths(file)
	}
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if host := address.Hostname(); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("%s names %s: %w", path, host, errNotLoopback)
	}
	// Compression would only cost time on loopback.
	config.QPS, config.DisableCompression = -1, true
	return config, nil
}
