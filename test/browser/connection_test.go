//go:build browser

package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestPageSaysWhenItIsLockedOrDisconnected(t *testing.T) {
	hub := harness.StartHub(t)
	hub.AsToken(t).Ask(t, "edge")
	ui := hub.StartDashboard(t)
	b := open(t, ui.URL)
	b.sees("main", "This page needs its link")
	b.await("location.href = " + quoted(ui.Link))
	b.sees("#link", "Live")
	b.await("location.hash === '#/'")

	hub.Stop(t)
	b.sees("#banners", "The hub does not answer")
	b.capture("disconnected")
	b.click("nav [data-section=joins]")
	b.click(button("Accept edge"))
	b.sees("#toasts", "Accept failed")
	b.click("nav [data-section=fleet]")
	b.sees(card("Clusters"), "edge")

	hub.Start(t)
	hub.Create(t, &clusterv1.ManagedCluster{Name: "later"})
	b.sees(card("Clusters"), "later")
	b.sees("#link", "Live")
	b.counts("#banners *", 0)

	ui.Stop(t)
	b.sees("#banners", "The dashboard has stopped")
	b.sees(card("Clusters"), "later")
}

func TestAnotherSiteGetsNothingFromASignedInBrowser(t *testing.T) {
	ui := harness.StartHub(t).StartDashboard(t)
	b := open(t, ui.Link)
	b.sees("#link", "Live")

	cookies := make(chan string, 10)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookies <- r.Header.Get("Cookie")
		_, _ = fmt.Fprint(w, "<!doctype html><link rel=icon href=data:,><title>Another site</title>")
	}))
	defer site.Close()
	b.do(chromedp.Navigate(site.URL))
	if cookie := <-cookies; cookie != "" {
		t.Errorf("another port got the cookie %q", cookie)
	}
	b.await("localStorage.length === 0")
	loaded, err := evaluate[bool](b, fmt.Sprintf("fetch(%s, {mode: 'no-cors', credentials: 'include'}).then(() => true, () => false)", quoted(ui.URL+"/api/fleet")))
	if harness.Must(t, err); loaded {
		t.Error("another site could load the dashboard's data")
	}
}
