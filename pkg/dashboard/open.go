package dashboard

import (
	"context"
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// OpenBrowser shows the link in the user's browser, and returns when ctx ends
// or the browser cannot be opened. Other users can read a command line, so the
// browser is given a private file that leads to the link.
func OpenBrowser(ctx context.Context, link string) error {
	opener := "open"
	if runtime.GOOS != "darwin" {
		if opener = "xdg-open"; os.Getenv("DISPLAY") == "" && os.Getenv("WAYLAND_DISPLAY") == "" {
			return errors.New("there is no display")
		}
	}
	dir, err := os.MkdirTemp("", "controlplane-ui-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file := filepath.Join(dir, "dashboard.html")
	page := fmt.Sprintf(`<!doctype html><meta http-equiv="refresh" content="0;url=%s"><title>controlplane</title>`, html.EscapeString(link))
	if err := os.WriteFile(file, []byte(page), 0o600); err != nil {
		return err
	}
	// The opener may turn into the browser, which must outlive this process.
	ended := make(chan error, 1)
	go func() { ended <- exec.Command(opener, file).Run() }()
	select {
	case err := <-ended:
		if err != nil {
			return fmt.Errorf("%s: %w", opener, err)
		}
		<-ctx.Done()
	case <-ctx.Done():
	}
	return nil
}
