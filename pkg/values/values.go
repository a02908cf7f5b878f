// Package values fills the string fields of a work from the name, labels and
// claims of a cluster. It works on decoded strings, so a value is never parsed
// and cannot change the structure around it.
package values

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

const (
	opening = "${cluster."
	syntax  = "use ${cluster.name}, ${cluster.labels.KEY} or ${cluster.claims.NAME}, with :-DEFAULT before the brace if the value is optional; $${cluster. is literal text"
)

// placeholder matches an escaped opening, or a placeholder up to its brace.
var placeholder = regexp.MustCompile(`\$\$\{cluster\.|\$\{cluster\.[^}\n]*\}?`)

var referenceSyntax = regexp.MustCompile(`^\$\{cluster\.(?:name|(labels|claims)\.([\w./-]+)(:-.*)?)\}$`)

// reference is a parsed placeholder.
type reference struct {
	// source is "labels", "claims", or empty for the name.
	source, key string
	fallback    string
	optional    bool
}

func parseReference(text string) (reference, error) {
	parts := referenceSyntax.FindStringSubmatch(text)
	if parts == nil {
		// The text may be part of a Secret, so the caller names the field instead.
		return reference{}, errors.New("a placeholder is malformed: " + syntax)
	}
	fallback, optional := strings.CutPrefix(parts[3], ":-")
	return reference{source: parts[1], key: parts[2], fallback: fallback, optional: optional}, nil
}

func (r reference) lookUp(cluster *clusterv1.ManagedCluster) (string, error) {
	noun := "label"
	switch r.source {
	case "labels":
		if value, found := cluster.Labels[r.key]; found {
			return value, nil
		}
	case "claims":
		noun = "claim"
		for _, claim := range cluster.Status.ClusterClaims {
			if claim.Name == r.key {
				return claim.Value, nil
			}
		}
	default:
		return cluster.Name, nil
	}
	if r.optional {
		return r.fallback, nil
	}
	return "", fmt.Errorf("the cluster has no %s %q: add it, or write ${cluster.%s.%s:-DEFAULT}", noun, r.key, r.source, r.key)
}

// expand replaces each placeholder in text by what resolve returns for it.
func expand(text string, resolve func(reference) (string, error)) (string, error) {
	if !strings.Contains(text, opening) {
		return text, nil
	}
	var failure error
	result := placeholder.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$"+opening {
			return opening
		}
		var value string
		ref, err := parseReference(match)
		if err == nil {
			value, err = resolve(ref)
		}
		if failure == nil {
			failure = err
		}
		return value
	})
	return result, failure
}

// Mentioned reports whether a manifest has anything that looks like a placeholder.
func Mentioned(manifest []byte) bool { return strings.Contains(string(manifest), opening) }
