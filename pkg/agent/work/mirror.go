package work

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	workv1client "open-cluster-management.io/api/client/work/clientset/versioned/typed/work/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	listPageSize    = 200
	listTimeout     = 2 * time.Minute
	minWatchSeconds = 300

	// confirmAnnotation lets a held work go ahead.
	confirmAnnotation = wire.Prefix + "confirm"
)

// hubWork is a work as the hub last showed it. It is never changed.
type hubWork struct {
	*workv1.ManifestWork
	*hubSpec
}

// hubSpec is what stays the same throughout a generation.
type hubSpec struct {
	spec     *workv1.ManifestWorkSpec
	specHash string
	objects  []objectID
	// seen orders specs by their arrival.
	seen int64
}

func (w *hubWork) revision() revision { return revision{w.UID, w.Generation, w.specHash} }

// mirror is a copy of the cluster's works. An informer would resume its watch
// after an outage, and miss everything if the hub has come back from a backup
// with lower resource versions; the mirror lists again.
type mirror struct {
	client  workv1client.ManifestWorkInterface
	changed func(name string)

	mu    sync.Mutex
	works map[string]*hubWork
	// departed are works that were deleted and went before the hub loop looked.
	departed map[string]*hubWork
	naming   map[claimKey]sets.Set[string]
	lastSeen int64
}

func newMirror(client workv1client.ManifestWorkInterface, changed func(string)) *mirror {
	return &mirror{client: client, changed: changed, works: map[string]*hubWork{}, departed: map[string]*hubWork{}, naming: map[claimKey]sets.Set[string]{}}
}

// list replaces the copy and returns the resource version to watch from.
func (m *mirror) list(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var works []*workv1.ManifestWork
	var version string
	for options := (metav1.ListOptions{Limit: listPageSize}); ; {
		page, err := m.client.List(ctx, options)
		if err != nil {
			return "", err
		}
		for _, work := range page.Items {
			works = append(works, slim(&work))
		}
		if version, options.Continue = page.ResourceVersion, page.Continue; page.Continue == "" {
			break
		}
	}
	slices.SortFunc(works, func(a, b *workv1.ManifestWork) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Collect(maps.Keys(m.works)) {
		m.remove(name)
	}
	for _, work := range works {
		m.insert(work)
	}
	return version, nil
}

// watch follows changes until the connection breaks.
func (m *mirror) watch(ctx context.Context, version string) error {
	for {
		seconds := minWatchSeconds + rand.Int64N(minWatchSeconds)
		due := time.Now().Add(time.Duration(seconds-1) * time.Second)
		watcher, err := m.client.Watch(ctx, metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: &seconds})
		if err != nil {
			return err
		}
		for event := range watcher.ResultChan() {
			work, ok := event.Object.(*workv1.ManifestWork)
			if !ok {
				watcher.Stop()
				return apierrors.FromObject(event.Object)
			}
			version = work.ResourceVersion
			if event.Type != watch.Bookmark {
				m.apply(event.Type, slim(work))
			}
		}
		watcher.Stop()
		if time.Now().Before(due) {
			return errors.New("the watch ended early")
		}
	}
}

func slim(work *workv1.ManifestWork) *workv1.ManifestWork {
	work.ManagedFields = nil
	maps.DeleteFunc(work.Annotations, func(key, _ string) bool { return key != confirmAnnotation })
	return work
}

func (m *mirror) apply(event watch.EventType, work *workv1.ManifestWork) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.works[work.Name]; old == nil || old.UID != work.UID || newer(work, old.ManifestWork) {
		m.insert(work)
	}
	if event != watch.Deleted {
		return
	}
	// A deletion that began before the finalizer was added passes it by.
	if slices.Contains(work.Finalizers, workv1.ManifestWorkFinalizer) {
		m.departed[work.Name] = m.works[work.Name]
	}
	m.remove(work.Name)
}

// wrote takes in the answer to the agent's own write, ahead of the watch.
func (m *mirror) wrote(work *workv1.ManifestWork) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.works[work.Name]; old != nil && old.UID == work.UID && newer(work, old.ManifestWork) {
		m.insert(slim(work))
	}
}

func newer(work, old *workv1.ManifestWork) bool {
	order, err := resourceversion.CompareResourceVersion(work.ResourceVersion, old.ResourceVersion)
	return err != nil || order > 0
}

func (m *mirror) insert(work *workv1.ManifestWork) {
	next := &hubWork{ManifestWork: work}
	if old := m.works[work.Name]; old != nil && old.UID == work.UID && old.Generation == work.Generation {
		next.hubSpec, work.Spec = old.hubSpec, *old.spec
	} else {
		m.unindex(old)
		m.lastSeen = max(m.lastSeen+1, time.Now().UnixNano())
		next.hubSpec = &hubSpec{spec: new(work.Spec), specHash: digest(work.Spec), objects: objectsOf(&work.Spec), seen: m.lastSeen}
		for _, id := range next.objects {
			if m.naming[id.claimKey()] == nil {
				m.naming[id.claimKey()] = sets.New[string]()
			}
			m.naming[id.claimKey()].Insert(work.Name)
		}
	}
	m.works[work.Name] = next
	m.changed(work.Name)
}

func (m *mirror) remove(name string) {
	old := m.works[name]
	m.unindex(old)
	delete(m.works, name)
	if old.DeletionTimestamp != nil {
		m.departed[name] = old
	}
	m.changed(name)
}

func (m *mirror) unindex(work *hubWork) {
	if work == nil {
		return
	}
	for _, id := range work.objects {
		if m.naming[id.claimKey()].Delete(work.Name).Len() == 0 {
			delete(m.naming, id.claimKey())
		}
	}
}

// get returns nil for a work that does not exist, or has not departed.
func (m *mirror) get(name string) (work, departed *hubWork) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.works[name], m.departed[name]
}

func (m *mirror) forget(departed *hubWork) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.departed[departed.Name] == departed {
		delete(m.departed, departed.Name)
	}
}

// wanting returns the works, not being deleted, whose spec names an object.
func (m *mirror) wanting(key claimKey, namespace string) []*hubWork {
	m.mu.Lock()
	defer m.mu.Unlock()
	var works []*hubWork
	for name := range m.naming[key] {
		work := m.works[name]
		if work.DeletionTimestamp == nil && slices.ContainsFunc(work.objects, func(id objectID) bool {
			return id.claimKey() == key && (namespace == "" || id.Namespace == namespace)
		}) {
			works = append(works, work)
		}
	}
	return works
}
