package etcd

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// readyTimeout is ample for replaying the log on a slow disk.
const readyTimeout = 5 * time.Minute

// etcd publishes raft's status only for the member that the process started
// last, so members start in turn.
var starting sync.Mutex

// startElected starts a lone member and makes it its own leader, with no wait
// for the election timeout.
func startElected(ctx context.Context, config *embed.Config) (*embed.Etcd, error) {
	starting.Lock()
	defer starting.Unlock()
	member, err := embed.StartEtcd(config)
	if err != nil {
		return nil, err
	}
	if err := elect(ctx, member.Server); err != nil {
		member.Close()
		return nil, err
	}
	return member, nil
}

func elect(ctx context.Context, server *etcdserver.EtcdServer) error {
	self, timeout := uint64(server.MemberID()), time.After(readyTimeout)
	for {
		// A candidate scans the entries that raft has not seen applied, and panics
		// if etcd has already trimmed them. A leader ignores the message.
		if logReplayed() {
			_ = server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self})
		}
		select {
		case <-server.ReadyNotify():
			return nil
		case <-server.StopNotify():
			return errors.New("etcd stopped while starting; its reason is in the log above")
		case <-timeout:
			return fmt.Errorf("etcd is not ready after %s", readyTimeout)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func logReplayed() bool {
	status := expvar.Get("raft.status").(expvar.Func).Value().(raft.Status)
	return status.Applied >= status.GetCommit()
}
