package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"google.golang.org/grpc"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	defaultQuota = 2 << 30
	// MinQuota leaves room for what a hub stores by itself.
	MinQuota = 16 << 20

	// Shares of the quota, in percent. The gap between full and the quota is
	// what a compaction must win to be worth repeating.
	warnShare, fullShare, hardShare = 80, 95, 110

	// deletionSlack is what an object may gain on its way out: a timestamp, conditions.
	deletionSlack = 2 << 10
	// commitBytes bounds what the database's size has yet to show.
	commitBytes = 1 << 20
	carePeriod  = time.Minute
	// markKey lies outside the hub's prefix, so no backup has it.
	markKey = "controlplane-space"
)

// Limits bound an embedded database.
type Limits struct {
	// Quota is in bytes. The default is 2 GiB, or a quarter of a smaller disk.
	Quota int64
	// Essential picks the keys that may still be created when there is no room.
	Essential func(key string) bool
	Log       *slog.Logger
}

// Space stands between the client and an embedded member, and keeps the
// database within its quota and its disk. At either limit it first drops
// history. If that is not enough it refuses what would grow the database, and
// lets the rest through, so that objects can be deleted and agents stay known.
type Space struct {
	pb.KVClient
	server  *etcdserver.EtcdServer
	reserve reserve
	limits  atomic.Pointer[Limits]

	// written counts bytes; a deletion counts as one.
	written atomic.Int64
	full    atomic.Bool
	// dumps counts readers of an old revision, which a compaction would cut off.
	dumps atomic.Int32

	mu                sync.Mutex
	reclaimedAtWrites int64
	nextReclaim       time.Time
	reported          Pressure
}

// Pressure says how close a database is to its limits.
type Pressure string

// The pressures. Under Full and DiskFull the database does not grow.
const (
	Roomy      Pressure = ""
	NearlyFull Pressure = "NearlyFull"
	Full       Pressure = "Full"
	DiskFull   Pressure = "DiskFull"
)

// Usage describes an embedded database, in bytes.
type Usage struct {
	// Used counts against the quota. Size is the file, with its free pages.
	Used     int64    `json:"used"`
	Size     int64    `json:"size"`
	Quota    int64    `json:"quota"`
	DiskFree int64    `json:"diskFree"`
	Pressure Pressure `json:"pressure,omitempty"`
}

// Refusing reports whether new objects are refused.
func (u Usage) Refusing() bool { return u.Pressure == Full || u.Pressure == DiskFull }

// RoomForCopy reports whether the disk can take the data once more and stay healthy.
func (u Usage) RoomForCopy() bool { return u.DiskFree-u.Used > lowDisk }

// String gives the state and, under pressure, the cure.
func (u Usage) String() string {
	used := fmt.Sprintf("%s of its quota of %s", FormatSize(u.Used), FormatSize(u.Quota))
	const cure = "delete objects that are no longer needed, or restart the hub with a larger --database-quota"
	switch u.Pressure {
	case DiskFull:
		return fmt.Sprintf("the hub's disk is full (%s free), so it stores nothing new: free space or enlarge the volume; it resumes by itself at %s", FormatSize(u.DiskFree), FormatSize(lowDisk))
	case Full:
		return fmt.Sprintf("the hub's database is full (%s), so it stores nothing new: %s", used, cure)
	case NearlyFull:
		return fmt.Sprintf("the hub's database is nearly full (%s): %s", used, cure)
	default:
		return "the hub's database uses " + used
	}
}

// Enforce turns the limits on. Until then every write passes, so that a hub can always start.
func (s *Space) Enforce(limits Limits) {
	if limits.Quota == 0 {
		disk, _ := diskSpace(s.reserve.dir())
		limits.Quota = max(MinQuota, min(defaultQuota, disk/4))
	}
	s.reclaimedAtWrites = -1
	s.full.Store(s.server.Backend().SizeInUse() >= limits.Quota/100*fullShare)
	s.limits.Store(&limits)
}

// Usage returns the state now, after dropping history if that may change the
// answer. It follows Enforce.
func (s *Space) Usage(ctx context.Context) Usage {
	if s.measure().Pressure != Roomy {
		s.reclaim(ctx)
	}
	return s.measure()
}

func (s *Space) measure() Usage {
	backend := s.server.Backend()
	usage := Usage{Used: backend.SizeInUse(), Size: backend.Size(), Quota: s.limits.Load().Quota, DiskFree: s.reserve.releaseIfLow()}
	switch {
	case usage.DiskFree < lowDisk:
		usage.Pressure = DiskFull
	case s.full.Load() || usage.Used >= usage.Quota:
		usage.Pressure = Full
	case usage.Used >= usage.Quota/100*warnShare:
		usage.Pressure = NearlyFull
	}
	return usage
}

// Put implements pb.KVClient.
func (s *Space) Put(ctx context.Context, put *pb.PutRequest, opts ...grpc.CallOption) (*pb.PutResponse, error) {
	if err := s.admit(ctx, put); err != nil {
		return nil, err
	}
	return s.KVClient.Put(ctx, put, opts...)
}

// Txn implements pb.KVClient.
func (s *Space) Txn(ctx context.Context, txn *pb.TxnRequest, opts ...grpc.CallOption) (*pb.TxnResponse, error) {
	if err := s.admitAll(ctx, txn); err != nil {
		return nil, err
	}
	return s.KVClient.Txn(ctx, txn, opts...)
}

// Compact implements pb.KVClient. The API server's compactor may ask for what reclaim has done.
func (s *Space) Compact(ctx context.Context, request *pb.CompactionRequest, opts ...grpc.CallOption) (*pb.CompactionResponse, error) {
	response, err := s.KVClient.Compact(ctx, request, opts...)
	if errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return &pb.CompactionResponse{Header: &pb.ResponseHeader{}}, nil
	}
	return response, err
}

func (s *Space) admitAll(ctx context.Context, txn *pb.TxnRequest) (err error) {
	for _, op := range txn.GetSuccess() {
		switch {
		case op.GetRequestPut() != nil:
			err = s.admit(ctx, op.GetRequestPut())
		case op.GetRequestTxn() != nil:
			err = s.admitAll(ctx, op.GetRequestTxn())
		case op.GetRequestDeleteRange() != nil:
			s.written.Add(1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Space) admit(ctx context.Context, put *pb.PutRequest) error {
	limits := s.limits.Load()
	if limits != nil && s.measure().Refusing() {
		// What others wrote since the compaction may be history again.
		usage := s.Usage(ctx)
		if (usage.Pressure == DiskFull || s.full.Load()) && !s.spares(ctx, put, usage, limits) {
			return &apierrors.StatusError{ErrStatus: metav1.Status{
				Status: metav1.StatusFailure, Code: http.StatusInsufficientStorage, Reason: "InsufficientStorage", Message: usage.String(),
			}}
		}
	}
	size := int64(len(put.Key) + len(put.Value))
	if total := s.written.Add(size); total/commitBytes != (total-size)/commitBytes {
		s.server.Backend().ForceCommit()
	}
	return nil
}

// spares reports whether a write may pass although there is no room.
func (s *Space) spares(ctx context.Context, put *pb.PutRequest, usage Usage, limits *Limits) bool {
	if usage.DiskFree < criticalDisk {
		return false
	}
	// A database that is far over a lowered quota must still be able to shed objects.
	slack := deletionSlack / 8
	if usage.Used < usage.Quota/100*hardShare {
		slack = deletionSlack
	}
	if limits.Essential(string(put.Key)) && len(put.Value) <= 8*deletionSlack {
		return true
	}
	stored, err := s.Range(ctx, &pb.RangeRequest{Key: put.Key, Serializable: true})
	return err == nil && len(stored.Kvs) == 1 && len(put.Value) <= len(stored.Kvs[0].Value)+slack
}

// reclaim drops all history, if enough has happened since it last did, and
// decides whether the database is full. Writers at the limit wait for it.
func (s *Space) reclaim(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limits, began := s.limits.Load(), time.Now()
	since, backend := s.written.Load()-s.reclaimedAtWrites, s.server.Backend()
	// History alone must never be the reason for a refusal.
	crossed := !s.full.Load() && backend.SizeInUse() >= limits.Quota
	if crossed || since > limits.Quota/100*(100-fullShare) || since > 0 && began.After(s.nextReclaim) {
		if s.dumps.Load() > 0 && !crossed {
			return
		}
		s.reclaimedAtWrites = s.written.Load()
		if err := s.dropHistory(context.WithoutCancel(ctx)); err != nil {
			limits.Log.Error("Could not compact the database", "err", err)
		}
		s.defragment()
		s.full.Store(backend.SizeInUse() >= limits.Quota/100*fullShare)
		pause := carePeriod
		if s.measure().Refusing() {
			pause = time.Second // somebody is waiting for a deletion to count
		}
		s.nextReclaim = time.Now().Add(max(pause, 10*time.Since(began)))
	}
	s.report(limits.Log)
}

func (s *Space) dropHistory(ctx context.Context) error {
	if _, err := s.Compact(ctx, &pb.CompactionRequest{Revision: s.server.KV().Rev(), Physical: true}); err != nil {
		return err
	}
	s.server.ForceSnapshot() // lets go of old log segments
	return s.settle(ctx)
}

// settle makes bbolt count the pages that a compaction freed, which it does two commits later.
func (s *Space) settle(ctx context.Context) error {
	for range 3 {
		if _, err := s.KVClient.Put(ctx, &pb.PutRequest{Key: []byte(markKey)}); err != nil {
			return err
		}
		s.server.Backend().ForceCommit()
	}
	return nil
}

// defragment gives the disk its space back once most of the file is empty.
// Requests wait meanwhile, so it does not bother for less.
func (s *Space) defragment() {
	usage := s.measure()
	empty := usage.Size - usage.Used
	if empty > usage.Used && empty > min(usage.Quota/2, 128<<20) && usage.DiskFree-usage.Used > criticalDisk {
		if err := s.server.Defragment(); err != nil {
			s.limits.Load().Log.Error("Could not defragment the database", "err", err)
		}
	}
}

func (s *Space) report(log *slog.Logger) {
	usage := s.measure()
	switch {
	case usage.Pressure == s.reported:
	case usage.Pressure == Roomy:
		log.Info("The database has room again")
	case usage.Refusing():
		log.Error("Out of space: " + usage.String())
	default:
		log.Warn("Short of space: " + usage.String())
	}
	s.reported = usage.Pressure
}

// Care warns of pressure and defragments, until ctx ends. It follows Enforce.
func (s *Space) Care(ctx context.Context) {
	for {
		s.reserve.restock()
		s.Usage(ctx)
		s.mu.Lock()
		s.defragment()
		s.report(s.limits.Load().Log)
		s.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(carePeriod):
		}
	}
}
