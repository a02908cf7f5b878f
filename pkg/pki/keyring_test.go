package pki

import (
	"crypto/x509"
	"encoding/json"
	"reflect"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func verifies(pair Pair, roots Certificates) bool {
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	opts.Roots.AppendCertsFromPEM(roots.PEM())
	opts.Intermediates.AppendCertsFromPEM(pair.Chain[1:].PEM())
	_, err := pair.Cert().Verify(opts)
	return err == nil
}

func TestBothGenerationsWorkInTheOverlapAndOneAfterIt(t *testing.T) {
	now, serving, client := time.Now(), Leaf{Hosts: []string{"hub"}, Lifetime: time.Hour}, Leaf{Lifetime: time.Hour}
	before := must(NewKeyring())
	var during Keyring
	if err := json.Unmarshal(must(json.Marshal(must(before.Rotated(false, now)))), &during); err != nil || during.Validate() != nil {
		t.Fatalf("the keyring does not survive storage: %v, %v", err, during.Validate())
	}
	after := during.Retired()

	for name, stage := range map[string]struct {
		ring     Keyring
		old, new bool
	}{"before": {before, true, false}, "during": {during, true, true}, "after": {after, false, true}} {
		served := must(stage.ring.ServingIssuer().Issue(serving, now))
		for generation, works := range map[*Keyring]bool{&before: stage.old, &after: stage.new} {
			hubTrusted := verifies(served, generation.ServerTrust())
			clientTrusted := verifies(must(generation.ClientCA.Issue(client, now)), stage.ring.ClientTrust())
			if hubTrusted != works || clientTrusted != works {
				t.Errorf("%s, old client %t: trusts the hub %t, is trusted %t, want %t", name, generation == &before, hubTrusted, clientTrusted, works)
			}
		}
		if parsed, ok := ParseAnnouncement(stage.ring.Announcement().String()); !ok || !reflect.DeepEqual(parsed, stage.ring.Announcement()) {
			t.Errorf("%s: the announcement comes back as %+v", name, parsed)
		}
	}
	if after.ServingIssuer().Covers(must(during.ServingIssuer().Issue(serving, now)), serving, now) {
		t.Error("the hub would keep serving the bridge to the retired CA")
	}
}
