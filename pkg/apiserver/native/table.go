package native

import (
	"context"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource/tableconvertor"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
)

// tableConvertor parses for the CRD's columns only the sections that they show.
type tableConvertor struct {
	columns   rest.TableConvertor
	showsSpec bool
}

func (r *Resource) newTableConvertor() (rest.TableConvertor, error) {
	columns := r.crd.Spec.Versions[0].AdditionalPrinterColumns
	if len(columns) == 0 {
		columns = []apiextensionsv1.CustomResourceColumnDefinition{{
			Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp", Description: metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"],
		}}
	}
	convertor, err := tableconvertor.New(columns)
	showsSpec := slices.ContainsFunc(columns, func(c apiextensionsv1.CustomResourceColumnDefinition) bool {
		return strings.Contains(c.JSONPath, "spec")
	})
	return tableConvertor{convertor, showsSpec}, err
}

func (c tableConvertor) ConvertToTable(ctx context.Context, object, options runtime.Object) (*metav1.Table, error) {
	list, isList := object.(*List)
	if !isList {
		return c.row(ctx, object.(*Object), options)
	}
	table, err := c.columns.ConvertToTable(ctx, &List{ListMeta: list.ListMeta}, options)
	for i := 0; err == nil && i < len(list.Items); i++ {
		var one *metav1.Table
		if one, err = c.row(ctx, &list.Items[i], options); err == nil {
			table.Rows = append(table.Rows, one.Rows...)
		}
	}
	return table, err
}

func (c tableConvertor) row(ctx context.Context, object *Object, options runtime.Object) (*metav1.Table, error) {
	shown := *object
	if shown.ManagedFields = nil; !c.showsSpec {
		shown.Spec = ""
	}
	parsed, err := shown.unstructured()
	if err != nil {
		return nil, err
	}
	table, err := c.columns.ConvertToTable(ctx, parsed, options)
	if err == nil {
		table.Rows[0].Object.Object = object
	}
	return table, err
}
