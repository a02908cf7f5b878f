//go:build browser

// Package browser drives the dashboard in headless Chromium.
package browser

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// tab is a browser with one page.
type tab struct {
	t   testing.TB
	ctx context.Context
}

// open starts a browser that reaches only loopback, and goes to the address.
func open(t testing.TB, address string) *tab {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("%v; install Chromium, or name it in CHROMIUM", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.StartTimeout(harness.Timeout), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	harness.Must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))

	b := &tab{t, ctx}
	console, faults := chromedp.Console(ctx), make(chan []string, 1)
	go func() {
		var seen []string
		for message, err := range console {
			// Tests cut connections and provoke refusals; all else is a fault of the page.
			if err == nil && !strings.HasPrefix(message.Text, "Failed to load resource") {
				seen = append(seen, message.Text)
			}
		}
		faults <- seen
	}()
	t.Cleanup(func() {
		closeTab()
		if seen := <-faults; len(seen) > 0 {
			t.Errorf("the browser's console has %q", seen)
		}
	})
	b.do(chromedp.Navigate(address))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Timeout)
	defer cancel()
	harness.Must(b.t, chromedp.Do(ctx, steps...))
}

func evaluate[T any](b *tab, expression string) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, harness.Timeout)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text) // a string always encodes
	return string(encoded)
}

// await waits until the JavaScript expression is true.
func (b *tab) await(expression string) {
	b.t.Helper()
	harness.Eventually(b.t, expression, func() error {
		if holds, err := evaluate[bool](b, "Boolean("+expression+")"); holds || err != nil {
			return err
		}
		text, _ := evaluate[string](b, "location.hash + '\\n' + document.body.innerText")
		return fmt.Errorf("the page is %s", text)
	})
}

// sees waits until the first element that the selector finds has every phrase.
func (b *tab) sees(selector string, phrases ...string) {
	b.t.Helper()
	for _, phrase := range phrases {
		b.await(fmt.Sprintf("document.querySelector(%s)?.textContent.includes(%s)", quoted(selector), quoted(phrase)))
	}
}

// counts waits until the selector finds that many elements.
func (b *tab) counts(selector string, want int) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelectorAll(%s).length === %d", quoted(selector), want))
}

// aim clears the toasts away, and gives a point near the top left corner of the
// element. The next click sets window.hit, or is swallowed if it lands elsewhere.
const aim = `(selector) => {
	document.getElementById('toasts').replaceChildren();
	const element = document.querySelector(selector);
	element.scrollIntoView({block: 'center'});
	window.hit = false;
	window.onlyThere ??= (event) => {
		window.hit = Boolean(event.target.closest(window.aimedAt));
		if (window.hit) return;
		event.preventDefault();
		event.stopImmediatePropagation();
	};
	window.aimedAt = selector;
	addEventListener('click', window.onlyThere, {capture: true, once: true});
	const {x, y} = element.getBoundingClientRect();
	return [x + 6, y + 6];
}`

// click clicks the element with the mouse, and aims again if an update of the
// page has moved it meanwhile.
func (b *tab) click(selector string) {
	b.t.Helper()
	harness.Eventually(b.t, "a click on "+selector, func() error {
		b.await(fmt.Sprintf("document.querySelector(%s)?.matches(':not([aria-disabled=true])')", quoted(selector)))
		at, err := evaluate[[]float64](b, fmt.Sprintf("(%s)(%s)", aim, quoted(selector)))
		if err != nil {
			return err
		}
		b.do(chromedp.MouseClickXY(at[0], at[1]))
		hit, err := evaluate[bool](b, "window.hit")
		if harness.Must(b.t, err); !hit {
			return fmt.Errorf("it was no longer at %v", at)
		}
		return nil
	})
}

func (b *tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// search replaces what the page's search field holds.
func (b *tab) search(query string) {
	b.t.Helper()
	b.click("input[type=search]")
	b.await("(document.activeElement.select(), true)")
	b.press(query)
}

// capture saves a picture of the page in the folder that SCREENSHOTS names, if any.
func (b *tab) capture(name string) {
	b.t.Helper()
	dir := os.Getenv("SCREENSHOTS")
	if dir == "" {
		return
	}
	picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	harness.Must(b.t, err)
	harness.Must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o644))
}

func card(name string) string { return fmt.Sprintf("section[aria-label=%q] ", name) }

func button(name string) string { return fmt.Sprintf("button[aria-label=%q]", name) }

func keyed(key string) string { return fmt.Sprintf("[data-key=%q] ", key) }

func simulate(t testing.TB, hub *harness.Hub, clusters int, flags ...string) {
	t.Helper()
	fleet := hub.CLICommand(t, append([]string{"simulate", "--clusters", strconv.Itoa(clusters)}, flags...)...).Start(t, "simulator")
	// The hub goes too, so the clusters need not be removed.
	t.Cleanup(func() { fleet.Kill(t) })
	harness.EventuallyWithin(t, harness.BuildTimeout, "the fleet to join", func() error {
		if !fleet.Running() {
			t.Fatal("the simulator has ended")
		}
		return harness.Contains(fleet.Logs(), "All clusters have joined")
	})
}

// deploy rolls out a ConfigMap, which fails on simulated clusters if it is broken.
func deploy(t testing.TB, hub *harness.Hub, name string, broken bool, flags ...string) {
	t.Helper()
	manifest := fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q, "annotations":
		{"multicluster-controlplane.open-cluster-management.io/simulate-failure": "%t"}}}`, name, broken)
	hub.CLICommand(t, append([]string{"deploy", name, "-f", "-"}, flags...)...).WithStdin(manifest).Run(t).OK(t)
}
