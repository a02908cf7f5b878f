package etcd

import (
	"context"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
)

// newLogger sends etcd's errors to the context's logger, and the rest of its
// messages there at verbosity 2. An error that ends the process carries the cure.
func newLogger(ctx context.Context, cure func() string) *zap.Logger {
	return zap.New(logBridge{logger: klog.FromContext(ctx).WithName("etcd"), cure: cure})
}

type logBridge struct {
	logger klog.Logger
	cure   func() string
}

func (b logBridge) Enabled(level zapcore.Level) bool {
	return level >= zapcore.ErrorLevel || level >= zapcore.InfoLevel && b.logger.V(2).Enabled()
}

func (b logBridge) With(fields []zapcore.Field) zapcore.Core {
	return logBridge{logger: withFields(b.logger, fields), cure: b.cure}
}

func (b logBridge) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	harmless := []string{
		"failed to update storage version",                    // at first start, before there is a version; it retries
		"failed to preallocate space when creating a new WAL", // Space reports a full disk
	}
	if !b.Enabled(entry.Level) || slices.Contains(harmless, entry.Message) {
		return checked
	}
	return checked.AddCore(entry, b)
}

func (b logBridge) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	if entry.Level >= zapcore.PanicLevel {
		fields = append(fields, zap.String("cure", b.cure()))
	}
	if entry.Level >= zapcore.ErrorLevel {
		withFields(b.logger, fields).Error(nil, entry.Message)
	} else {
		withFields(b.logger, fields).V(2).Info(entry.Message)
	}
	return nil
}

func (logBridge) Sync() error { return nil }

func withFields(logger klog.Logger, fields []zapcore.Field) klog.Logger {
	encoder := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(encoder)
	}
	for key, value := range encoder.Fields {
		logger = logger.WithValues(key, value)
	}
	return logger
}
