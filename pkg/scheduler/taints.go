package scheduler

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

// maxTolerationSeconds is a century, and keeps a time.Duration from overflowing.
const maxTolerationSeconds = 100 * 365 * 24 * 60 * 60

func checkTolerations(tolerations []clusterv1beta1.Toleration, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, toleration := range tolerations {
		path := path.Index(i)
		switch toleration.Operator {
		case clusterv1beta1.TolerationOpExists:
			if toleration.Value != "" {
				errs = append(errs, field.Invalid(path.Child("value"), toleration.Value, "must be empty when the operator is Exists"))
			}
		case clusterv1beta1.TolerationOpEqual, "":
			if toleration.Key == "" {
				errs = append(errs, field.Required(path.Child("key"), "name a taint, or set the operator to Exists to tolerate all"))
			}
		default:
			errs = append(errs, field.NotSupported(path.Child("operator"), toleration.Operator,
				[]clusterv1beta1.TolerationOperator{clusterv1beta1.TolerationOpEqual, clusterv1beta1.TolerationOpExists}))
		}
	}
	return errs
}

// covers reports whether toleration matches taint, leaving time aside.
func covers(toleration *clusterv1beta1.Toleration, taint *clusterv1.Taint) bool {
	return (toleration.Effect == "" || toleration.Effect == taint.Effect) &&
		(toleration.Key == "" || toleration.Key == taint.Key) &&
		(toleration.Operator == clusterv1beta1.TolerationOpExists || toleration.Value == taint.Value)
}

// isOffline reports whether taint is one that the hub sets for a cluster's health.
func isOffline(taint *clusterv1.Taint) bool {
	return taint.Key == clusterv1.ManagedClusterTaintUnreachable || taint.Key == clusterv1.ManagedClusterTaintUnavailable
}

// tolerance is how the tolerations meet one taint.
type tolerance struct {
	holds bool
	// ends is when it stops or stopped holding. It is zero if it holds for
	// good or never did.
	ends time.Time
}

func (r *Rules) tolerance(taint *clusterv1.Taint, now time.Time) tolerance {
	var ends time.Time
	for i := range r.tolerations {
		toleration := &r.tolerations[i]
		if !covers(toleration, taint) {
			continue
		}
		if toleration.TolerationSeconds == nil {
			return tolerance{holds: true}
		}
		seconds := min(max(*toleration.TolerationSeconds, -maxTolerationSeconds), maxTolerationSeconds)
		if end := taint.TimeAdded.Add(time.Duration(seconds) * time.Second); ends.IsZero() || end.After(ends) {
			ends = end
		}
	}
	return tolerance{holds: now.Before(ends), ends: ends}
}

// taintCheck is the outcome of all taints of one cluster.
type taintCheck struct {
	// blocking rules the cluster out.
	blocking *clusterv1.Taint
	// avoided puts the cluster behind all others.
	avoided *clusterv1.Taint
	// excused would rule it out but for a toleration or the offline grace.
	excused *clusterv1.Taint
	excuse  Reason
	expires time.Time
}

func (r *Rules) checkTaints(c *Cluster, current bool, in *Input) taintCheck {
	var check taintCheck
	for i := range c.Spec.Taints {
		taint := &c.Spec.Taints[i]
		if taint.Effect == clusterv1.TaintEffectNoSelectIfNew && current {
			continue
		}
		tolerance, excuse := r.tolerance(taint, in.Now), TaintTolerated
		if !tolerance.holds && current && in.OfflineGrace > 0 && isOffline(taint) {
			tolerance.ends = taint.TimeAdded.Add(in.OfflineGrace)
			tolerance.holds, excuse = in.Now.Before(tolerance.ends), WithinOfflineGrace
		}
		switch {
		case tolerance.holds:
			check.expires = Earliest(check.expires, tolerance.ends)
			if taint.Effect == clusterv1.TaintEffectNoSelect {
				check.excused, check.excuse = taint, excuse
			}
		case taint.Effect == clusterv1.TaintEffectPreferNoSelect:
			check.avoided = taint
		default:
			return taintCheck{blocking: taint}
		}
	}
	return check
}

// mayTolerate is false only if a taint rules c out at any time, selected or not.
func (r *Rules) mayTolerate(c *Cluster, offlineGrace time.Duration) bool {
	for i := range c.Spec.Taints {
		taint := &c.Spec.Taints[i]
		if taint.Effect != clusterv1.TaintEffectNoSelect || (offlineGrace > 0 && isOffline(taint)) {
			continue
		}
		if !slices.ContainsFunc(r.tolerations, func(t clusterv1beta1.Toleration) bool { return covers(&t, taint) }) {
			return false
		}
	}
	return true
}

func (r *Rules) describeBlocking(taint *clusterv1.Taint, now time.Time) string {
	if ended := r.tolerance(taint, now).ends; !ended.IsZero() {
		return fmt.Sprintf("the toleration of taint %s ended at %s", describeTaint(taint), timestamp(ended))
	}
	return fmt.Sprintf("taint %s is not tolerated", describeTaint(taint))
}

func describeTaint(taint *clusterv1.Taint) string {
	if taint.Value == "" {
		return fmt.Sprintf("%s:%s", taint.Key, taint.Effect)
	}
	return fmt.Sprintf("%s=%q:%s", taint.Key, shorten(taint.Value, 63), taint.Effect)
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
