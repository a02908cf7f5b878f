package rollout

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// fleet reads groups such as "!S.. PF": a letter per cluster, named a, b, c...
// A capital entered its state just now, a small letter an hour ago.
func fleet(text string) []Group {
	states := map[rune]State{'.': Pending, 'B': Blocked, 'P': Progressing, 'S': Succeeded, 'F': Failed}
	var groups []Group
	name := 'a'
	for word := range strings.FieldsSeq(text) {
		group := Group{Mandatory: strings.Contains(word, "!"), Away: strings.Contains(word, "~")}
		for _, letter := range strings.Trim(word, "!~") {
			since := epoch
			if letter >= 'a' {
				letter, since = letter-'a'+'A', epoch.Add(-time.Hour)
			}
			group.Clusters = append(group.Clusters, Cluster{Name: string(name), State: states[letter], Since: since})
			name++
		}
		groups = append(groups, group)
	}
	return groups
}

func TestNext(t *testing.T) {
	progressive := func(window, failures string) Strategy {
		return Strategy{Type: clusterv1alpha1.Progressive, Window: intstr.Parse(window), MaxFailures: intstr.Parse(failures)}
	}
	perGroup := func(failures string) Strategy {
		return Strategy{Type: clusterv1alpha1.ProgressivePerGroup, MaxFailures: intstr.Parse(failures)}
	}
	timed := func(s Strategy) Strategy { s.Soak, s.Deadline = time.Minute, 10*time.Minute; return s }
	skipping := func(s Strategy) Strategy { s.SkipFailed = true; return s }

	for _, c := range []struct {
		name         string
		strategy     Strategy
		fleet, start string
		breach       bool
		recheck      time.Duration
	}{
		{"all starts everybody despite failures", Strategy{}, "F. !..", "bcd", true, 0},
		{"window slides", progressive("2", "0"), "SP ...", "c", false, 0},
		{"percentages round up", progressive("25%", "0"), ".....", "ab", false, 0},
		{"no window is all", progressive("0", "0"), "...", "abc", false, 0},
		{"soak holds a place", timed(progressive("1", "0")), "S..", "", false, time.Minute},
		{"soak ends", timed(progressive("1", "0")), "s..", "b", false, 0},
		{"failure stops", progressive("2", "0"), "F..", "", true, 0},
		{"timeout is a failure", timed(progressive("2", "0")), "p..", "", true, 0},
		{"tolerated timeout frees its place", timed(progressive("1", "1")), "p..", "b", false, 0},
		{"tolerated failure holds its place", timed(progressive("1", "1")), "F..", "", false, 10 * time.Minute},
		{"until its deadline", timed(progressive("1", "1")), "f..", "b", false, 0},
		{"or not at all", skipping(progressive("1", "1")), "F..", "b", false, 0},
		{"limit above the fleet is clamped", progressive("3", "50"), "FF.", "c", false, 0},
		{"blocked stops nobody", progressive("1", "0"), "B..", "b", false, 0},
		{"mandatory goes first and whole", progressive("1", "0"), ".. !..", "cd", false, 0},
		{"mandatory tolerates nothing", progressive("1", "100%"), "!SF ..", "", true, 0},
		{"blocked canary proves nothing", progressive("1", "100%"), "!B ..", "", true, 0},
		{"later failures do not count against mandatory", progressive("2", "1"), "!S F..", "c", false, 0},
		{"group waits for the one before", perGroup("0"), "SP ..", "", false, 0},
		{"group follows tolerated failures", perGroup("50%"), "SF .. ..", "cd", false, 0},
		{"limit is per group", perGroup("1"), "SF FS ..", "ef", false, 0},
		{"timeout does not open the next group early", timed(perGroup("1")), "pP ..", "", false, 10 * time.Minute},
		{"cluster that went away holds its place", progressive("1", "0"), ".. ~P", "", false, 0},
		{"canary that went away still fails", timed(progressive("1", "5")), ".. !~p", "", true, 0},
		{"group waits for a cluster that went away", perGroup("0"), "S .. ~P", "", false, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			plan := c.strategy.Next(fleet(c.fleet), epoch)
			var recheck time.Duration
			if !plan.Recheck.IsZero() {
				recheck = plan.Recheck.Sub(epoch)
			}
			if start := strings.Join(plan.Start, ""); start != c.start || (plan.Breach != nil) != c.breach || recheck != c.recheck {
				t.Errorf("start %q, breach %v, recheck %s; want %q, %v, %s", start, plan.Breach, recheck, c.start, c.breach, c.recheck)
			}
		})
	}
}

func TestParse(t *testing.T) {
	spec := func(config clusterv1alpha1.RolloutConfig) clusterv1alpha1.RolloutStrategy {
		return clusterv1alpha1.RolloutStrategy{Type: clusterv1alpha1.Progressive, Progressive: &clusterv1alpha1.RolloutProgressive{RolloutConfig: config}}
	}
	got, err := Parse(spec(clusterv1alpha1.RolloutConfig{ProgressDeadline: "90s", MaxFailures: intstr.FromString("3")}))
	if err != nil || got.Deadline != 90*time.Second || share(got.MaxFailures, 10) != 3 {
		t.Errorf("got %+v, %v", got, err)
	}
	for field, config := range map[string]clusterv1alpha1.RolloutConfig{
		"progressDeadline": {ProgressDeadline: "5|"},
		"maxFailures":      {MaxFailures: intstr.FromString("some")},
		"minSuccessTime":   {MinSuccessTime: metav1.Duration{Duration: -time.Second}},
	} {
		if _, err := Parse(spec(config)); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("bad %s gave %v", field, err)
		}
	}
}

// simulation runs a random rollout to its end, waking only on a cluster's
// report or on the plan's own timer.
type simulation struct {
	strategy Strategy
	groups   []Group
	// outcome is what a cluster reports after its delay; Progressing is silence.
	outcome map[string]State
	delay   map[string]time.Duration
	now     time.Time
}

func newSimulation(r *rand.Rand) *simulation {
	s := &simulation{now: epoch, outcome: map[string]State{}, delay: map[string]time.Duration{}}
	s.strategy = Strategy{
		Type:        []clusterv1alpha1.RolloutType{clusterv1alpha1.Progressive, clusterv1alpha1.ProgressivePerGroup}[r.IntN(2)],
		Soak:        time.Duration(r.IntN(3)) * 20 * time.Second,
		Deadline:    time.Duration(1+r.IntN(3)) * time.Minute,
		Window:      intstr.FromInt(1 + r.IntN(5)),
		MaxFailures: intstr.FromInt(r.IntN(4)),
		SkipFailed:  r.IntN(2) == 0,
	}
	badPercent := []int{0, 10, 100}[r.IntN(3)]
	for g := range 1 + r.IntN(5) {
		group := Group{Mandatory: r.IntN(5) == 0}
		for c := range 1 + r.IntN(8) {
			name := fmt.Sprintf("g%dc%d", g, c)
			group.Clusters = append(group.Clusters, Cluster{Name: name})
			s.outcome[name], s.delay[name] = Succeeded, time.Duration(1+r.IntN(50))*time.Second
			if r.IntN(100) < badPercent {
				s.outcome[name] = []State{Failed, Progressing}[r.IntN(2)]
			}
		}
		s.groups = append(s.groups, group)
	}
	return s
}

// census counts, apart from the planner, the clusters that are still being
// tried and those that went wrong.
func (s *simulation) census(group Group) (pending, busy, bad int) {
	for _, c := range group.Clusters {
		age := s.now.Sub(c.Since)
		switch {
		case c.State == Pending:
			pending++
		case c.State == Failed, c.State == Progressing && age >= s.strategy.Deadline:
			bad++
		case c.State == Progressing, age < s.strategy.Soak:
			busy++
		}
	}
	return pending, busy, bad
}

// checkStart is the safety property: what must hold once a cluster of the
// group at that index has been started.
func (s *simulation) checkStart(index int) error {
	started, limit := s.groups[index], s.strategy.MaxFailures.IntValue()
	perGroup := s.strategy.Type == clusterv1alpha1.ProgressivePerGroup
	var allBusy, allBad int
	for i, group := range s.groups {
		pending, busy, bad := s.census(group)
		if group.Mandatory && (!started.Mandatory || i < index) && pending+busy+bad > 0 {
			return fmt.Errorf("started group %d before mandatory group %d had passed", index, i)
		}
		if perGroup && !started.Mandatory && i < index && (pending+busy > 0 || bad > limit) {
			return fmt.Errorf("started group %d before group %d had passed", index, i)
		}
		if !group.Mandatory {
			allBusy, allBad = allBusy+busy, allBad+bad
		}
	}
	if !perGroup && (allBusy > s.strategy.Window.IntValue() || allBad > limit) {
		return fmt.Errorf("started a cluster with %d in flight and %d failures", allBusy, allBad)
	}
	return nil
}

func (s *simulation) run() (Plan, error) {
	for {
		plan := s.strategy.Next(s.groups, s.now)
		wake := plan.Recheck
		if !wake.IsZero() && !wake.After(s.now) {
			return plan, fmt.Errorf("recheck at %s is not in the future", wake)
		}
		for g, group := range s.groups {
			for i := range group.Clusters {
				c := &group.Clusters[i]
				if slices.Contains(plan.Start, c.Name) {
					if c.State != Pending {
						return plan, fmt.Errorf("started %s twice", c.Name)
					}
					c.State, c.Since, wake = Progressing, s.now, s.now
					if err := s.checkStart(g); err != nil {
						return plan, err
					}
				}
				if c.State != Progressing || s.outcome[c.Name] == Progressing {
					continue
				}
				due := c.Since.Add(s.delay[c.Name])
				wake = Earlier(wake, due)
				if len(plan.Start) == 0 && !due.After(s.now) {
					if c.State = s.outcome[c.Name]; c.State == Succeeded {
						c.Since = s.now
					}
				}
			}
		}
		if wake.IsZero() {
			return plan, nil
		}
		s.now = wake
	}
}

func TestRandomRolloutsAreSafeAndEnd(t *testing.T) {
	var finished, stopped int
	for seed := range uint64(2000) {
		s := newSimulation(rand.New(rand.NewPCG(seed, 0)))
		plan, err := s.run()
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if plan.Breach == nil && plan.Counts[Pending]+plan.Counts[Progressing]+plan.Counts[Soaking] > 0 {
			t.Fatalf("seed %d: stalled within the failure limit: %v", seed, plan.Counts)
		}
		if plan.Breach == nil {
			finished++
			continue
		}
		stopped++
		// Once the cause is gone the rollout must finish by itself.
		for _, group := range s.groups {
			for i, c := range group.Clusters {
				if s.outcome[c.Name] = Succeeded; c.State != Pending {
					group.Clusters[i].State = Succeeded
				}
			}
		}
		if plan, err = s.run(); err != nil || plan.Counts[Succeeded] != len(s.outcome) {
			t.Fatalf("seed %d: after recovery: %v, %v", seed, plan.Counts, err)
		}
	}
	if finished < 200 || stopped < 200 {
		t.Errorf("the generator is lopsided: %d finished, %d stopped", finished, stopped)
	}
}
