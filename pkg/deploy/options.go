package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/values"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// The settings of a new deployment.
const (
	DefaultBatchSize = "25%"
	DefaultDeadline  = 10 * time.Minute
)

const (
	targetNamespaceAnnotation = wire.Prefix + "target-namespace"
	createNamespaceAnnotation = wire.Prefix + "create-namespace"
)

// Settings steer a deployment. One that is nil keeps its earlier value, so
// that a forgotten flag neither speeds up a rollout nor moves a workload.
type Settings struct {
	// BatchSize and MaxFailures are numbers of clusters, or percentages.
	BatchSize, MaxFailures *string
	Soak, Deadline         *time.Duration
	TargetNamespace        *string

	CreateNamespace, Templated, AutoRollback *bool
}

var amountSyntax = regexp.MustCompile(`^((100|[0-9]{1,2})%|[0-9]{1,9})$`)

func (s Settings) validate() error {
	var errs []error
	if size := s.BatchSize; size != nil && (!amountSyntax.MatchString(*size) || strings.Trim(*size, "0%") == "") {
		errs = append(errs, fmt.Errorf("--batch-size %q must be a number of clusters or a percentage above zero, such as 3 or 25%%", *size))
	}
	if limit := s.MaxFailures; limit != nil && !amountSyntax.MatchString(*limit) {
		errs = append(errs, fmt.Errorf("--max-failures %q must be a number of clusters or a percentage, such as 0 or 5%%", *limit))
	}
	if s.Soak != nil && *s.Soak < 0 {
		errs = append(errs, errors.New("--soak cannot be negative"))
	}
	if s.Deadline != nil && (*s.Deadline < 0 || *s.Deadline%time.Second != 0) {
		errs = append(errs, errors.New("--deadline must be whole seconds, such as 90s or 10m, or 0 for none"))
	}
	if namespace := s.TargetNamespace; namespace != nil && !values.Mentioned([]byte(*namespace)) {
		if problems := validation.IsDNS1123Label(*namespace); len(problems) > 0 {
			errs = append(errs, fmt.Errorf("--target-namespace %q: %s", *namespace, problems[0]))
		}
	}
	return errors.Join(errs...)
}

func (s Settings) writeTo(set *workset.Set) {
	for annotation, on := range map[string]*bool{
		createNamespaceAnnotation: s.CreateNamespace, workset.Templated: s.Templated, workset.AutoRollback: s.AutoRollback,
	} {
		if on != nil {
			workset.Switch(set, annotation, *on)
		}
	}
	if s.TargetNamespace != nil {
		workset.Annotate(set, targetNamespaceAnnotation, *s.TargetNamespace)
	}
	if s.BatchSize == nil && s.MaxFailures == nil && s.Soak == nil && s.Deadline == nil {
		return
	}
	strategy := &set.Spec.PlacementRefs[0].RolloutStrategy
	if strategy.Type != clusterv1alpha1.Progressive || strategy.Progressive == nil {
		*strategy = defaultStrategy()
	}
	progressive := strategy.Progressive
	if s.BatchSize != nil {
		progressive.MaxConcurrency = intstr.Parse(*s.BatchSize)
	}
	if s.MaxFailures != nil {
		progressive.MaxFailures = intstr.Parse(*s.MaxFailures)
	}
	if s.Soak != nil {
		progressive.MinSuccessTime.Duration = *s.Soak
	}
	if s.Deadline != nil {
		if progressive.ProgressDeadline = s.Deadline.String(); *s.Deadline == 0 {
			progressive.ProgressDeadline = rollout.NoDeadline
		}
	}
}

func defaultStrategy() clusterv1alpha1.RolloutStrategy {
	return clusterv1alpha1.RolloutStrategy{Type: clusterv1alpha1.Progressive, Progressive: &clusterv1alpha1.RolloutProgressive{
		MaxConcurrency:   intstr.FromString(DefaultBatchSize),
		ProgressDeadline: DefaultDeadline.String(),
	}}
}

// parseSelector returns the predicates for a label selector, and its canonical
// text. The empty selector is every cluster.
func parseSelector(text string) ([]clusterv1beta1.ClusterPredicate, string, error) {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, "", fmt.Errorf("the selector %q is not valid; write it like env=prod,tier!=edge: %w", text, err)
	}
	operators := map[selection.Operator]metav1.LabelSelectorOperator{
		selection.Equals: metav1.LabelSelectorOpIn, selection.DoubleEquals: metav1.LabelSelectorOpIn, selection.In: metav1.LabelSelectorOpIn,
		selection.NotEquals: metav1.LabelSelectorOpNotIn, selection.NotIn: metav1.LabelSelectorOpNotIn,
		selection.Exists: metav1.LabelSelectorOpExists, selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
	}
	var selector metav1.LabelSelector
	for _, requirement := range requirements {
		operator, known := operators[requirement.Operator()]
		if !known {
			return nil, "", fmt.Errorf("the selector %q compares numbers, which a Placement's label selector cannot: list the values with 'in (...)'", text)
		}
		selector.MatchExpressions = append(selector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: requirement.Key(), Operator: operator, Values: requirement.ValuesUnsorted()})
	}
	canonical := cmp.Or(labels.Requirements(requirements).String(), "all clusters")
	if len(requirements) == 0 {
		return nil, canonical, nil
	}
	return []clusterv1beta1.ClusterPredicate{{RequiredClusterSelector: clusterv1beta1.ClusterSelector{LabelSelector: selector}}}, canonical, nil
}
