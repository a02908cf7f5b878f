package e2e

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

var (
	workSeed  = flag.Uint64("work.seed", 1, "first seed of TestWorksConverge")
	workSeeds = flag.Uint64("work.seeds", 2, "number of seeds of TestWorksConverge")
)

// workChaos changes works and the cluster at random, while the agent is killed
// and cut off. Each work writes only its own key into ConfigMaps that it may
// share with others, so the right end state follows from the works alone.
type workChaos struct {
	*workSite
	random *rand.Rand
	link   *harness.Proxy
	works  []*workChaosWork
	// gone are the deleted works.
	gone []*workv1.ManifestWork
	// pinned are the UIDs of objects that nobody has had a reason to delete
	// since the last check.
	pinned map[string]types.UID
	// serverSide are the objects that server-side apply may have left fields in.
	serverSide sets.Set[string]
}

type workChaosWork struct {
	*workv1.ManifestWork
	options string
	// values maps the names of its objects to the value of its key.
	values map[string]string
}

const (
	workChaosObjects = 8
	// The objects below this number exist before any work does.
	workChaosAdopted = 2
)

func workChaosAdopts(name string) bool { return name < fmt.Sprint("c", workChaosAdopted) }

func TestWorksConverge(t *testing.T) {
	for seed := *workSeed; seed < *workSeed+*workSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			hub := harness.SharedHub(t)
			c := &workChaos{random: rand.New(rand.NewPCG(seed, 0)), link: harness.StartProxy(t, hub.Port), pinned: map[string]types.UID{}, serverSide: sets.New[string]()}
			c.workSite = newWorkSite(t, hub, "--hub", c.link.URL)
			for i := range workChaosAdopted {
				configMap := c.configMap(fmt.Sprint("c", i))
				c.spoke.Create(t, configMap)
				c.pinned[configMap.Name] = configMap.UID
			}
			for range 5 {
				for range 15 {
					c.step(t)
					// The pause decides how far into its work the agent gets.
					time.Sleep(time.Duration(c.random.ExpFloat64() * float64(20*time.Millisecond)))
				}
				c.heal(t)
			}
			for len(c.works) > 0 {
				c.deleteWork(t, 0)
			}
			c.heal(t)
		})
	}
}

func (c *workChaos) step(t *testing.T) {
	name := fmt.Sprint("c", c.random.IntN(workChaosObjects))
	switch roll := c.random.IntN(100); {
	case len(c.works) == 0 || roll < 15 && len(c.works) < 5:
		work := &workChaosWork{ManifestWork: c.work(t, "")}
		if c.random.IntN(4) == 0 {
			work.options = workOptions("configmaps", "updateStrategy: {type: ServerSideApply, serverSideApply: {force: true}}")
		}
		work.Spec = c.reroll(t, work)
		t.Log("create", work.Name, work.values, work.options != "")
		c.hub.Create(t, work.ManifestWork)
		c.works = append(c.works, work)
	case roll < 50:
		work := c.works[c.random.IntN(len(c.works))]
		spec := c.reroll(t, work)
		t.Log("edit", work.Name, work.values)
		c.hub.Update(t, work.ManifestWork, func() { work.Spec = spec })
	case roll < 58:
		c.deleteWork(t, c.random.IntN(len(c.works)))
	case roll < 68:
		t.Log("spoil", name)
		configMap := c.configMap(name)
		if c.spoke.Get(t, configMap) == nil {
			for key := range configMap.Data {
				configMap.Data[key] = "spoilt"
			}
			_ = c.spoke.Client.Update(t.Context(), configMap) // the agent may have been faster
		}
	case roll < 74 && !workChaosAdopts(name):
		t.Log("delete object", name)
		harness.Must(t, client.IgnoreNotFound(c.spoke.Client.Delete(t.Context(), c.configMap(name))))
		delete(c.pinned, name)
	case roll < 84:
		t.Log("kill")
		c.agent.Kill(t)
		c.agent.Start(t)
		if c.random.IntN(3) > 0 {
			c.heal(t)
		}
	case roll < 90:
		t.Log("cut")
		c.link.Cut()
	default:
		t.Log("restore")
		c.link.Restore()
	}
	c.unpin()
}

func (c *workChaos) reroll(t *testing.T, work *workChaosWork) workv1.ManifestWorkSpec {
	work.values = map[string]string{}
	var manifests []string
	for _, i := range c.random.Perm(workChaosObjects)[:1+c.random.IntN(4)] {
		name := fmt.Sprint("c", i)
		if work.options != "" {
			c.serverSide.Insert(name)
		}
		work.values[name] = fmt.Sprint("v", c.random.IntN(3))
		manifests = append(manifests, workConfigMap(name, fmt.Sprintf("{%s: %s}", work.Name, work.values[name])))
	}
	return c.spec(t, work.options, manifests...)
}

func (c *workChaos) deleteWork(t *testing.T, i int) {
	work := c.works[i]
	t.Log("delete", work.Name)
	// With no precondition, the API server may pass over a finalizer that is
	// added meanwhile, and an agent that is away then retains the work.
	harness.Eventually(t, "the deletion", func() error {
		harness.Must(t, c.hub.Get(t, work.ManifestWork))
		return c.hub.Client.Delete(t.Context(), work.ManifestWork, client.Preconditions{ResourceVersion: &work.ResourceVersion})
	})
	c.works, c.gone = slices.Delete(c.works, i, i+1), append(c.gone, work.ManifestWork)
	c.unpin()
}

// unpin allows the deletion of what no work names.
func (c *workChaos) unpin() {
	wanted := c.wanted()
	maps.DeleteFunc(c.pinned, func(name string, _ types.UID) bool { return wanted[name] == nil && !workChaosAdopts(name) })
}

// wanted returns the data that the works give to each object.
func (c *workChaos) wanted() map[string]map[string]string {
	wanted := map[string]map[string]string{}
	for _, work := range c.works {
		for name, value := range work.values {
			if wanted[name] == nil {
				wanted[name] = map[string]string{}
			}
			wanted[name][work.Name] = value
		}
	}
	return wanted
}

// heal ends the partition and waits for the cluster to match the works.
func (c *workChaos) heal(t *testing.T) {
	t.Log("heal")
	c.link.Restore()
	for _, work := range c.works {
		c.expect(t, work.ManifestWork, "Ready", workTrue)
	}
	for _, work := range c.gone {
		c.hub.WaitGone(t, work)
		if c.appliedWork(t, work) != nil {
			t.Fatalf("the AppliedManifestWork of %s is left", work.Name)
		}
	}
	c.gone = nil
	var list corev1.ConfigMapList
	harness.Eventually(t, "the cluster to match the works", func() error {
		harness.Must(t, c.spoke.Client.List(t.Context(), &list, client.InNamespace(c.namespace)))
		list.Items = slices.DeleteFunc(list.Items, func(configMap corev1.ConfigMap) bool { return strings.Contains(configMap.Name, ".") })
		return c.check(list.Items)
	})
	for _, configMap := range list.Items {
		if uid, pinned := c.pinned[configMap.Name]; pinned && uid != configMap.UID {
			t.Fatalf("%s was deleted, though it was wanted throughout", configMap.Name)
		}
		c.pinned[configMap.Name] = configMap.UID
	}
}

func (c *workChaos) check(configMaps []corev1.ConfigMap) error {
	wanted := c.wanted()
	missing := sets.KeySet(wanted).Union(sets.KeySet(c.pinned))
	var errs []error
	for _, configMap := range configMaps {
		name, want := configMap.Name, wanted[configMap.Name]
		missing.Delete(name)
		owners := len(want)
		if workChaosAdopts(name) {
			owners = 0
		} else if want == nil {
			errs = append(errs, fmt.Errorf("%s has leaked: %v", name, configMap.ObjectMeta))
		}
		errs = append(errs, workEqual("owners of "+name, len(configMap.OwnerReferences), owners))
		for key, value := range want {
			errs = append(errs, workEqual(name+"."+key, configMap.Data[key], value))
		}
		if want != nil && !c.serverSide.Has(name) {
			errs = append(errs, workEqual("keys of "+name, len(configMap.Data), len(want)))
		}
	}
	return errors.Join(append(errs, workEqual("missing", fmt.Sprint(sets.List(missing)), "[]"))...)
}
