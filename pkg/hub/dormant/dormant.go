// Package dormant puts controllers off until the hub holds something for them,
// so that an unused feature has no workers, indexes or event handlers.
package dormant

import (
	"context"
	"errors"
	"sync"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Feature is a set of controllers that start on demand.
type Feature struct {
	// Kinds wake the feature with their first object.
	Kinds []client.Object
	// Unfinished, if set, wakes it at once, to clear what an earlier run left.
	Unfinished func(context.Context) (bool, error)
	// Setup adds the controllers to the running manager.
	Setup func(context.Context) error
}

// AddTo makes the feature wait on the leader of mgr.
func (f Feature) AddTo(mgr manager.Manager) error {
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		err := f.await(ctx, mgr)
		if err == nil {
			err = f.Setup(ctx)
		}
		if ctx.Err() != nil {
			return nil
		}
		return err
	}))
}

func (f Feature) await(ctx context.Context, mgr manager.Manager) (err error) {
	if f.Unfinished != nil {
		if unfinished, err := f.Unfinished(ctx); unfinished || err != nil {
			return err
		}
	}
	needed := make(chan struct{})
	wake := sync.OnceFunc(func() { close(needed) })
	for _, kind := range f.Kinds {
		informer, getErr := mgr.GetCache().GetInformer(ctx, kind)
		if getErr != nil {
			return getErr
		}
		handler, addErr := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { wake() }})
		if addErr != nil {
			return addErr
		}
		defer func() { err = errors.Join(err, informer.RemoveEventHandler(handler)) }()
	}
	select {
	case <-needed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
