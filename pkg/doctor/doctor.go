// Package doctor checks a hub, and a cluster's join from both ends, and says
// for each fault what to do. It changes nothing.
package doctor

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"
)

// Result is the outcome of one check.
type Result string

// The results. Only a failure means that something does not work now.
const (
	OK      Result = "ok"
	Warning Result = "warning"
	Failure Result = "failure"
)

const (
	// Certificates are valid from five minutes before they are issued.
	skewWarning, skewFailure = 30 * time.Second, 5 * time.Minute
	// authorityNotice leaves time for a rotation, with clusters that are seldom online.
	authorityNotice = 180 * 24 * time.Hour
	// namedClusters is how many names a finding lists.
	namedClusters = 5
)

// Finding is what one check found.
type Finding struct {
	Check   string `json:"check"`
	Result  Result `json:"result"`
	Message string `json:"message"`
}

// Findings are in the order of the checks, so a cause precedes its effects.
type Findings []Finding

func (f *Findings) add(check string, result Result, format string, args ...any) {
	*f = append(*f, Finding{Check: check, Result: result, Message: fmt.Sprintf(format, args...)})
}

// passes records err as a failure, or else the good news.
func (f *Findings) passes(check string, err error, format string, args ...any) bool {
	if err != nil {
		f.add(check, Failure, "%v", err)
		return false
	}
	f.add(check, OK, format, args...)
	return true
}

// Err names the checks that failed.
func (f Findings) Err() error {
	var failed []string
	for _, finding := range f {
		if finding.Result == Failure {
			failed = append(failed, finding.Check)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("these checks failed: %s", strings.Join(slices.Compact(failed), ", "))
}

// Print writes a table. Messages may come from an agent, so they are made harmless.
func (f Findings) Print(out io.Writer) error {
	table := printers.GetNewTabWriter(out)
	_, err := fmt.Fprintln(table, "CHECK\tRESULT\tDETAIL")
	for _, finding := range f {
		message := printers.EscapeTerminal(strings.Join(strings.Fields(finding.Message), " "))
		_, rowErr := fmt.Fprintf(table, "%s\t%s\t%s\n", finding.Check, finding.Result, message)
		err = errors.Join(err, rowErr)
	}
	return errors.Join(err, table.Flush())
}

func (f *Findings) clock(check, pair string, skew time.Duration) {
	result := Warning
	switch skew = skew.Abs(); {
	case skew < skewWarning:
		f.add(check, OK, "the clocks of %s agree", pair)
		return
	case skew >= skewFailure:
		result = Failure
	}
	f.add(check, result, "the clocks of %s differ by %s, and new certificates fail from %s: synchronize them with NTP",
		pair, duration.HumanDuration(skew), duration.HumanDuration(skewFailure))
}

// expiry judges a certificate that should have been replaced when notice was left.
func (f *Findings) expiry(check, name string, left, notice time.Duration, cure string) (healthy bool) {
	switch {
	case left <= 0:
		f.add(check, Failure, "%s expired %s ago: %s", name, duration.HumanDuration(-left), cure)
	case left < notice:
		f.add(check, Warning, "%s expires in %s: %s", name, duration.HumanDuration(left), cure)
	default:
		return true
	}
	return false
}

func some(names []string) string {
	if more := len(names) - namedClusters; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namedClusters], ", "), more)
	}
	return strings.Join(names, ", ")
}
