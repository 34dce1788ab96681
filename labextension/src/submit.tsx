/** "Run as GPU job": a form with the share and the notebook's parameters. */
import { Dialog } from '@jupyterlab/apputils';
import { PathExt } from '@jupyterlab/coreutils';
import { ReactWidget } from '@jupyterlab/ui-components';
import React from 'react';

import { notify } from './actions';
import { Model } from './model';
import { trans } from './translation';
import { size } from './words';

/** Each name, with its value as the notebook has it. Null if no cell has the tag. */
type Parameters = [string, string][] | null;

const SHARES = [0.1, 0.25, 0.5, 1];

class Form extends ReactWidget {
  problem = '';

  constructor(
    private model: Model,
    private path: string,
    private parameters: Parameters
  ) {
    super();
  }

  /** A parameter that has been left alone is not sent, since its value may be an expression. */
  get request(): object {
    const data = new FormData(this.node.querySelector('form') ?? undefined);
    const typed = (name: string) => ((data.get(name) as string | null) ?? '').trim();
    const parameters: Record<string, string> = {};
    const sweep: Record<string, string> = {};
    for (const [name, usual] of this.parameters ?? []) {
      if (data.has(`sweep ${name}`)) {
        sweep[name] = typed(`value ${name}`);
      } else if (typed(`value ${name}`) !== oneLine(usual)) {
        parameters[name] = typed(`value ${name}`);
      }
    }
    return { path: this.path, gpu: typed('gpu'), name: typed('name'), time: typed('time'), parameters, sweep };
  }

  render(): React.ReactElement {
    const usable = this.model.state?.claim?.card?.memory_usable;
    return (
      <form className="gpufrac-submit" onSubmit={event => event.preventDefault()}>
        <label>
          {trans.__('GPU share')}
          <input ref={this.focusShare} name="gpu" list="gpufrac-shares" defaultValue={localStorage.getItem(this.shareKey) ?? '0.25'} />
        </label>
        <datalist id="gpufrac-shares">
          {SHARES.map(share => (
            <option key={share} value={share} label={usable ? size(share * usable) : undefined} />
          ))}
        </datalist>
        <p>
          {trans.__('A part of one GPU, such as 0.25, or a size, such as 10GiB.')}{' '}
          {usable && trans.__('One GPU has %1.', size(usable))}
        </p>
        <label>
          {trans.__('Name')}
          <input name="name" placeholder={this.path} autoComplete="off" />
        </label>
        <label>
          {trans.__('Time limit')}
          <input name="time" placeholder={trans.__('optional, such as 2h')} autoComplete="off" />
        </label>
        <fieldset>
          <legend>{trans.__('Parameters')}</legend>
          {this.parameters?.map(([name, usual]) => (
            <div key={name}>
              <label>
                <code>{name}</code>
                <input name={`value ${name}`} defaultValue={oneLine(usual)} autoComplete="off" spellCheck={false} />
              </label>
              <label>
                <input type="checkbox" name={`sweep ${name}`} aria-label={trans.__('Sweep over %1', name)} />
                {trans.__('sweep')}
              </label>
            </div>
          ))}
          <p>
            {this.parameters?.length
              ? trans.__('To run one job for each of several values, list them with commas and tick “sweep”.')
              : trans.__('This notebook has no parameters. To add some, give the cell that sets them the tag “parameters”.')}
          </p>
        </fieldset>
        <p role="alert">{this.problem}</p>
      </form>
    );
  }

  /** The dialog looks for a field to focus before this form has been drawn. */
  private focusShare = (input: HTMLInputElement | null) => input?.focus();

  get shareKey(): string {
    return this.model.storageKey('job-share');
  }
}

function oneLine(source: string): string {
  return source.replace(/\s*\n\s*/g, ' ').trim();
}

/** It stays open until the job has been accepted, so that a refusal loses nothing that was typed. */
class SubmitDialog extends Dialog<unknown> {
  private sending = false;

  constructor(
    private model: Model,
    private form: Form,
    title: string
  ) {
    const buttons = [Dialog.cancelButton({ label: trans.__('Cancel') }), Dialog.okButton({ label: trans.__('Submit') })];
    super({ title, body: form, buttons, focusNodeSelector: 'input' });
  }

  resolve(index?: number): void {
    if (index === 0) {
      super.resolve(index);
    } else if (!this.sending) {
      void this.send();
    }
  }

  private async send(): Promise<void> {
    const request = this.form.request as { gpu: string };
    this.sending = true;
    try {
      const { id, count } = await this.model.request<{ id: string; count: number }>('notebook', request);
      localStorage.setItem(this.form.shareKey, request.gpu);
      notify(count > 1 ? trans.__('%2 jobs are queued as array %1.', id, count) : trans.__('Job %1 is queued.', id), 'info');
      super.resolve(1);
    } catch (error) {
      this.form.problem = (error as Error).message;
      this.form.update();
    }
    this.sending = false;
  }
}

/** Resolves to whether the notebook was submitted. */
export async function runAsJob(model: Model, path: string): Promise<boolean> {
  try {
    const { parameters } = await model.request<{ parameters: Parameters }>('notebook', undefined, { path });
    const title = trans.__('Run %1 as a GPU job', PathExt.basename(path));
    const { button } = await new SubmitDialog(model, new Form(model, path, parameters), title).launch();
    return button.accept;
  } catch (error) {
    notify((error as Error).message, 'error');
    return false;
  }
}
