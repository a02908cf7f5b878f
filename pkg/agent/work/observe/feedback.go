package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"
	workv1 "open-cluster-management.io/api/work/v1"
)

// FeedbackSynced is the type of the condition that says how feedback went.
const FeedbackSynced = "StatusFeedbackSynced"

const (
	// maxRawLength is what the ManifestWork schema allows.
	maxRawLength = 1024
	// maxStringLength keeps one value from making the status too large to store.
	maxStringLength = 64 << 10
)

func wellKnownPaths(object *unstructured.Unstructured) []workv1.JsonPath {
	switch groupKind(object) {
	case "Deployment.apps":
		return []workv1.JsonPath{
			{Name: "ReadyReplicas", Path: ".status.readyReplicas"},
			{Name: "Replicas", Path: ".status.replicas"},
			{Name: "AvailableReplicas", Path: ".status.availableReplicas"},
		}
	case "DaemonSet.apps":
		return []workv1.JsonPath{
			{Name: "NumberReady", Path: ".status.numberReady"},
			{Name: "DesiredNumberScheduled", Path: ".status.desiredNumberScheduled"},
			{Name: "NumberAvailable", Path: ".status.numberAvailable"},
		}
	case "Job.batch":
		return []workv1.JsonPath{
			{Name: "JobComplete", Path: `.status.conditions[?(@.type=="Complete")].status`},
			{Name: "JobSucceeded", Path: ".status.succeeded"},
		}
	case "Pod":
		return []workv1.JsonPath{
			{Name: "PodReady", Path: `.status.conditions[?(@.type=="Ready")].status`},
			{Name: "PodPhase", Path: ".status.phase"},
		}
	default:
		return nil
	}
}

// feedback returns the values that could be read, beside whatever failed.
func feedback(object *unstructured.Unstructured, rules []workv1.FeedbackRule) ([]workv1.FeedbackValue, metav1.Condition) {
	condition := metav1.Condition{Type: FeedbackSynced, Status: metav1.ConditionTrue, Reason: "NoStatusFeedbackSynced"}
	if len(rules) == 0 {
		return nil, condition
	}
	var values []workv1.FeedbackValue
	var failures, unmatched []string
	for _, rule := range rules {
		paths := rule.JsonPaths
		if rule.Type == workv1.WellKnownStatusType {
			if paths = wellKnownPaths(object); paths == nil {
				failures = append(failures, fmt.Sprintf("the kind %s has no well-known status: use JSONPaths", object.GetKind()))
			}
		}
		for _, path := range paths {
			value, err := read(object, path)
			switch {
			case err != nil:
				failures = append(failures, fmt.Sprintf("%s (%s): %v", path.Name, path.Path, err))
			case value == nil:
				if rule.Type != workv1.WellKnownStatusType {
					unmatched = append(unmatched, fmt.Sprintf("%s (%s) matches nothing", path.Name, path.Path))
				}
			case slices.ContainsFunc(values, func(v workv1.FeedbackValue) bool { return v.Name == path.Name }):
				failures = append(failures, fmt.Sprintf("the name %s is used twice", path.Name))
			default:
				values = append(values, workv1.FeedbackValue{Name: path.Name, Value: *value})
			}
		}
	}
	condition.Reason, condition.Message = FeedbackSynced, strings.Join(append(failures, unmatched...), "; ")
	if len(failures) > 0 {
		condition.Status, condition.Reason = metav1.ConditionFalse, "StatusFeedbackSyncFailed"
	}
	return values, condition
}

// read returns nil if the path matches nothing.
func read(object *unstructured.Unstructured, path workv1.JsonPath) (*workv1.FieldValue, error) {
	if version := object.GroupVersionKind().Version; path.Version != "" && path.Version != version {
		return nil, fmt.Errorf("the rule is for version %s, but the manifest has %s", path.Version, version)
	}
	finder := jsonpath.New(path.Name).AllowMissingKeys(true)
	if err := finder.Parse("{" + path.Path + "}"); err != nil {
		return nil, err
	}
	results, err := finder.FindResults(object.Object)
	if err != nil {
		// For a filter on something that is no list, the library prints that thing.
		if strings.Contains(err.Error(), "cannot be filtered") {
			err = errors.New("a filter needs a list")
		}
		return nil, err
	}
	var matches []any
	for _, result := range slices.Concat(results...) {
		if result.IsValid() {
			matches = append(matches, result.Interface())
		}
	}
	switch len(matches) {
	case 0:
		return nil, nil
	case 1:
		return fieldValue(matches[0])
	default:
		return fieldValue(matches)
	}
}

func fieldValue(value any) (*workv1.FieldValue, error) {
	switch value := value.(type) {
	case nil:
		return nil, nil
	case int64:
		return &workv1.FieldValue{Type: workv1.Integer, Integer: &value}, nil
	case bool:
		return &workv1.FieldValue{Type: workv1.Boolean, Boolean: &value}, nil
	case string:
		if len(value) > maxStringLength {
			return nil, fmt.Errorf("the text has %d bytes, above the limit of %d", len(value), maxStringLength)
		}
		return &workv1.FieldValue{Type: workv1.String, String: &value}, nil
	}
	raw, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	if len(raw) > maxRawLength {
		return nil, fmt.Errorf("the JSON has %d bytes, above the limit of %d: select a smaller part", len(raw), maxRawLength)
	}
	return &workv1.FieldValue{Type: workv1.JsonRaw, JsonRaw: new(string(raw))}, nil
}
