package etcd

import (
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// A restart replays and trims raft's log while the member is being elected.
func TestMembersRestartOnAReplayedLog(t *testing.T) {
	const restarts, writesPerStart = 25, 150
	for member := range 3 {
		t.Run(fmt.Sprint(member), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			for start := range restarts {
				store, err := StartEmbedded(t.Context(), Embedded{Dir: dir, Used: start > 0})
				if err != nil {
					t.Fatal(err)
				}
				kept, err := store.Client.KV.Get(t.Context(), "/", clientv3.WithPrefix(), clientv3.WithCountOnly())
				if err != nil || kept.Count != int64(start*writesPerStart) {
					t.Errorf("start %d finds %v, %v; want %d keys", start, kept, err, start*writesPerStart)
				}
				var writes errgroup.Group
				for key := range writesPerStart {
					writes.Go(func() error {
						_, err := store.Client.Put(t.Context(), fmt.Sprintf("/%d/%d", start, key), "")
						return err
					})
				}
				if err := writes.Wait(); err != nil {
					t.Error(err)
				}
				store.Close()
			}
		})
	}
}
